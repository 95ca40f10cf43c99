#ifndef REGATTA_RUNTIME_STEP_WHOLE_TENSOR_H_
#define REGATTA_RUNTIME_STEP_WHOLE_TENSOR_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/step/step_plan.h"
#include "framework/base/tensor.h"
#include "ops/collective/communicator.h"
#include "runtime/step/rank_step.h"

namespace regatta {

// The positions of the mesh that have shards of `tensor`.
std::vector<int64_t> HoldersOf(const StateTensor& tensor, const StepPlan& plan);

struct WholeTensor {
  Tensor values;
  double disagreement = 0;  // The most that two copies of an element differ.
};

// Brings every copy of `trainer.tensors().all()[index]` to rank 0. All ranks
// call it, and the others get nothing.
absl::StatusOr<WholeTensor> CollectCopies(const RankStep& trainer, int index,
                                          const StepPlan& plan,
                                          Communicator& world);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_STEP_WHOLE_TENSOR_H_
