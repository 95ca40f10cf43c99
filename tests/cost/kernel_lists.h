#ifndef REGATTA_TESTS_COST_KERNEL_LISTS_H_
#define REGATTA_TESTS_COST_KERNEL_LISTS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/step/step_plan.h"
#include "framework/base/tensor.h"
#include "framework/io/model.h"
#include "ops/rewrite/target.h"
#include "runtime/step/rank_step_options.h"

// The kernels of a step on one device: as priced, and as the runtime has them.
// With several microbatches, they are the last one's.

namespace regatta {

struct KernelList {
  std::vector<std::string>
      kernels;  // Such as "conv2d_0.tmp_0: cpu.conv winograd".
  double flops =
      0;  // Those that are done, without the regions of control flow.
};

absl::StatusOr<KernelList> PricedKernels(const StepPlan& plan,
                                         const Target& target);

// From the profile of a run on this processor's HostKernelSet. Zeros stand for
// inputs after the given ones.
absl::StatusOr<KernelList> KernelsThatRan(const StepPlan& plan,
                                          const WeightLoader& weights,
                                          std::vector<Tensor> inputs);

// As a GPU would load them. It needs none.
absl::StatusOr<KernelList> KernelsPlannedForGpu(const StepPlan& plan);

// A line for each kernel that only one has, and for unequal FLOPs.
std::string Differences(KernelList priced, KernelList real);

// Those on this processor and on a GPU.
absl::StatusOr<std::string> CompareKernels(const StepPlan& plan,
                                           const WeightLoader& weights,
                                           std::vector<Tensor> inputs);

absl::StatusOr<WeightLoader> LoaderOf(const Model& model);

}  // namespace regatta

#endif  // REGATTA_TESTS_COST_KERNEL_LISTS_H_
