#ifndef REGATTA_RUNTIME_STEP_TESTING_INFERENCE_CALLS_H_
#define REGATTA_RUNTIME_STEP_TESTING_INFERENCE_CALLS_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/step/step_plan.h"
#include "framework/base/tensor.h"
#include "ops/collective/communicator.h"
#include "runtime/device/device.h"
#include "runtime/step/step_bytes.h"

namespace regatta {

struct InferenceCall {
  const StepPlan* plan = nullptr;  // All are on one mesh.
  std::vector<Tensor> inputs;
  bool may_fail = false;  // On all ranks. It then has no results.
};

struct Inferred {
  std::vector<std::vector<Tensor>> results;  // For each call.
  std::vector<StepBytes> memory;             // Of the last, for each rank.
};

// Makes the calls in turn, on one thread for each rank and on one resident
// state. Call i is step i. The ranks use their CPUs unless there is `open`.
absl::StatusOr<Inferred> Infer(
    const std::map<std::string, Tensor>& weights,
    absl::Span<const InferenceCall> calls,
    const std::function<std::unique_ptr<Device>(Communicator&)>& open =
        nullptr);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_STEP_TESTING_INFERENCE_CALLS_H_
