#ifndef REGATTA_AUTO_PARALLEL_PARTITION_TASKS_GRADIENT_MOVER_H_
#define REGATTA_AUTO_PARALLEL_PARTITION_TASKS_GRADIENT_MOVER_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/partition/tasks/shard_writer.h"
#include "ir/core/function.h"

namespace regatta {

// Writes the collectives of gradients as the backward pass gives them. A result
// is first read after the next collective starts, so each overlaps with the ops
// between, and few whole gradients are live at once.
class GradientMover {
 public:
  using Continuation = std::function<absl::Status(ir::ValueId moved)>;

  GradientMover(ShardWriter& writer, int64_t bucket_bytes)
      : writer_(writer), bucket_bytes_(bucket_bytes) {}

  // Calls `then` now, in a later call or in Finish. It may call Move.
  absl::Status Move(ir::ValueId value, const Layout& from, const Layout& to,
                    Continuation then);
  absl::Status Finish();

 private:
  struct Member {
    ir::ValueId value;
    Continuation then;
  };
  struct Bucket {
    Axes axes;
    DataType dtype;
    int64_t bytes = 0;  // On the first device, so that all ranks agree.
    std::vector<Member> members;
  };

  absl::Status AddToBucket(const Layout& from, int64_t bytes, Member member);
  absl::Status Reduce(const Bucket& bucket);
  absl::Status Started(Member collective);

  ShardWriter& writer_;
  int64_t bucket_bytes_;
  std::vector<Bucket> buckets_;
  Member in_flight_{ir::kNoValue, nullptr};
};

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PARTITION_TASKS_GRADIENT_MOVER_H_
