#ifndef REGATTA_RUNTIME_STEP_COMBINER_H_
#define REGATTA_RUNTIME_STEP_COMBINER_H_

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "auto_parallel/partition/tasks/actions.h"
#include "auto_parallel/partition/tasks/step_layout.h"
#include "framework/base/tensor.h"
#include "runtime/step/rank_part.h"
#include "runtime/step/stage_links.h"
#include "runtime/step/step_memory.h"

namespace regatta {

// Does one step's kCombineOps. The first rank of the stage that gives one's
// operands combines them on the host, in 64 bits, and tells all others.
class Combiner {
 public:
  Combiner(const RankPart& part, const StepMemory& memory,
           const StageLinks& links)
      : part_(part),
        layout_(part.layout),
        memory_(memory),
        links_(links),
        totals_(layout_.combinations.size()) {}

  // After each task: adds in the parts that it gave.
  absl::Status Collect(const Action& run);

  // A collective, before `round`: gives its tasks what the earlier ones
  // combined.
  absl::Status Share(int round);

 private:
  bool Leads(int index) const;
  const ir::Op& OpOf(int index) const;
  std::byte* PlaceOfPart(int index) const;
  absl::StatusOr<Tensor> Download(int index) const;
  absl::StatusOr<Tensor> TakeResult(int index);
  absl::Status Broadcast(int index);

  const RankPart& part_;
  const StepLayout& layout_;
  const StepMemory& memory_;
  const StageLinks& links_;
  std::vector<Tensor> totals_;
  int shared_ = 0;  // How many combinations are done.
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_STEP_COMBINER_H_
