#ifndef REGATTA_RUNTIME_STEP_COMBINER_H_
#define REGATTA_RUNTIME_STEP_COMBINER_H_

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "auto_parallel/partition/tasks/actions.h"
#include "auto_parallel/partition/tasks/step_layout.h"
#include "framework/base/tensor.h"
#include "ops/collective/communicator.h"
#include "runtime/device/device.h"
#include "runtime/step/step_memory.h"

namespace regatta {

// Does one step's kCombineOps. The first rank of the stage that gives one's
// operands combines them on the host, in 64 bits, and tells all others.
class Combiner {
 public:
  struct Rank {
    Device& device;
    std::byte* block;         // The one that StepMemory lays out.
    const Ints& coordinates;  // In its stage.
    Communicator& everyone;
    const std::vector<int>& leaders;  // Each stage's first rank in `everyone`.
  };

  Combiner(const StepLayout& layout, const StepMemory& memory, Rank rank)
      : layout_(layout),
        memory_(memory),
        rank_(rank),
        totals_(layout.combinations.size()) {}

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

  const StepLayout& layout_;
  const StepMemory& memory_;
  const Rank rank_;
  std::vector<Tensor> totals_;
  int shared_ = 0;  // How many combinations are done.
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_STEP_COMBINER_H_
