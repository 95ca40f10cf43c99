#ifndef REGATTA_TESTS_PROPERTY_TRIAL_H_
#define REGATTA_TESTS_PROPERTY_TRIAL_H_

#include <vector>

#include "absl/status/status.h"
#include "auto_parallel/propagate/plan.h"
#include "framework/base/tensor.h"
#include "ir/core/function.h"
#include "ops/collective/communicator.h"

namespace regatta {

class Device;

// A function without parameters, a way to split it, and what the interpreter
// gives for it on one device. Outputs are named for the failure message.
struct Trial {
  ir::Function function;
  Plan plan;
  std::vector<Tensor> inputs;
  std::vector<Tensor> expected;
  bool fuse = false;
};

// Runs this rank's part, and compares its shard of each output, so that every
// replica is checked. A partial input is dealt out in random parts. With a
// `gpu`, which must fuse as the trial says, it runs there, and what is compared
// is a launch of its CUDA graph.
absl::Status RunTrial(const Trial& trial, Communicator& world,
                      Device* gpu = nullptr);

absl::Status RunTrialInProcess(const Trial& trial);

}  // namespace regatta

#endif  // REGATTA_TESTS_PROPERTY_TRIAL_H_
