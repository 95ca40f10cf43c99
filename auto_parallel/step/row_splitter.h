#ifndef REGATTA_AUTO_PARALLEL_STEP_ROW_SPLITTER_H_
#define REGATTA_AUTO_PARALLEL_STEP_ROW_SPLITTER_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/propagate/plan.h"
#include "auto_parallel/step/microbatch.h"
#include "ir/core/function.h"

namespace regatta {

// What one microbatch knows of a value of the whole batch.
struct MicrobatchValue {
  enum class Kind : uint8_t {
    kExact,     // Its own rows of the value, or all of it.
    kCombined,  // The microbatches' values combine to it, by `reduction`.
    kLater,     // Nothing: it is computed from those that combine.
  };

  Kind kind = Kind::kExact;
  ir::ValueId value = ir::kNoValue;
  Layout layout;
  Reduction reduction = Reduction::kSum;  // Which here means the mean.

  // Whether it is combined only because operands of its op are.
  bool is_derived = false;

  // Whether it is one of batch norm's statistics, of this microbatch's rows.
  bool is_own_statistic = false;
};

struct SplitRows {
  // All but `module.trainable`, the epilogue and a loss that is left for later.
  Microbatches batches;

  // For each value of the whole function.
  std::vector<MicrobatchValue> values;

  // The values that combine and that later ones are computed from, and the
  // first op that reads one.
  std::vector<ir::ValueId> awaited;
  const ir::Op* first_later_op = nullptr;
};

struct RowOptions {
  // Without training, the first `num_results` outputs are joined afterwards.
  bool trains = true;
  int num_results = 1;

  bool allow_batch_statistics = false;

  // Whether to add a kCombineOp where an op needs more than its own rows. If
  // not, such an op is left for later or refused.
  bool combines = false;

  // For each value, whether it gets a gradient. Needed only to combine.
  std::vector<bool> has_gradient;
};

// Writes the function that each position of `plan`'s one axis runs in turn.
absl::StatusOr<SplitRows> SplitIntoRows(const ir::Function& whole,
                                        const Plan& plan,
                                        const RowOptions& options);

// Whether `layout` gives each of `count` microbatches an equal part, or all.
bool IsEvenAlongOneDimension(const Layout& layout, int64_t count);

// Whether the op is, or holds, a batch norm that takes the batch's statistics.
bool TakesBatchStatistics(const ir::Op& op);

// Says that `op` keeps the batch from being split, and why.
absl::Status CannotSplit(const ir::Op& op, const char* cause,
                         bool trains = true);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_STEP_ROW_SPLITTER_H_
