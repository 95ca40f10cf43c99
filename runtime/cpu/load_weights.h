#ifndef REGATTA_RUNTIME_CPU_LOAD_WEIGHTS_H_
#define REGATTA_RUNTIME_CPU_LOAD_WEIGHTS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "ir/core/function.h"
#include "runtime/cpu/schedule.h"
#include "runtime/cpu/weight_cache.h"
#include "runtime/device/device.h"

namespace regatta {

struct LoadedWeights {
  std::vector<Tensor> tensors;  // One for each request.
  int64_t bytes = 0;            // Counting a shared tensor once.

  // While these are held, later loads find the tensors in the cache.
  std::vector<std::shared_ptr<SharedWeight>> recipes;
};

// Turns a finished weight into what is kept of it, such as a copy on a GPU.
using WeightPlacer = std::function<absl::StatusOr<Tensor>(const Tensor&)>;

// Gives each request the output of `load` that it names, in the form that it
// asks for. Only what `cache` lacks is computed. A parameter is read when
// it is first needed, and it and what is made of it go as soon as they can.
absl::StatusOr<LoadedWeights> LoadWeights(
    const ir::Function& load, absl::Span<const WeightRequest> requests,
    const ProgramOptions& options, KernelFactory make_kernel,
    WeightCache& cache, const WeightPlacer& place = nullptr);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_CPU_LOAD_WEIGHTS_H_
