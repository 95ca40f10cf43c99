#ifndef REGATTA_RUNTIME_SESSION_RANK_RUNNER_H_
#define REGATTA_RUNTIME_SESSION_RANK_RUNNER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/propagate/plan.h"
#include "framework/base/tensor.h"
#include "ir/core/function.h"
#include "ops/collective/communicator.h"
#include "runtime/device/device.h"

namespace regatta {

// One rank's part in running a plan, from whole tensors to whole tensors. All
// ranks of the plan's mesh make the same calls.
class RankRunner {
 public:
  // `parameters` gives whole tensors, of which only this rank's shard is read.
  // The ids that `options.observer` sees are those of `function`.
  static absl::StatusOr<RankRunner> Create(const ir::Function& function,
                                           const Plan& plan,
                                           const ParameterLoader& parameters,
                                           Device& device,
                                           ProgramOptions options = {});

  std::vector<Tensor> ShardInputs(absl::Span<const Tensor> inputs) const;

  // The whole outputs on rank 0, and nothing of use on the others. They may be
  // views of `shards`.
  absl::StatusOr<std::vector<Tensor>> GatherOutputs(
      absl::Span<const Tensor> shards) const;

  // All three steps: shards the inputs, runs once and gathers.
  absl::StatusOr<std::vector<Tensor>> Run(absl::Span<const Tensor> inputs);

  DeviceProgram& executable() { return *executable_; }
  int64_t flops() const { return flops_; }

 private:
  RankRunner() = default;

  Communicator* communicator_ = nullptr;
  ProcessMesh mesh_;
  Ints device_;
  std::vector<Layout> input_layouts_;
  std::vector<Layout> output_layouts_;
  std::unique_ptr<DeviceProgram> executable_;
  int64_t flops_ = 0;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_RANK_RUNNER_H_
