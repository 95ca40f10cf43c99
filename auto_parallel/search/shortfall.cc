#include "auto_parallel/search/shortfall.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "auto_parallel/search/explore.h"
#include "framework/base/format.h"

namespace regatta {
namespace {

constexpr int64_t kMostDevices = 16384;

// The least memory that the search finds for so many devices.
using PeakFor = absl::FunctionRef<int64_t(const SearchOptions&)>;

// Counts go by one within a node, and then by whole nodes. It doubles them
// until a plan fits or memory stops falling, and then bisects.
std::optional<int64_t> FewestDevices(const SearchOptions& options,
                                     const SearchSummary& summary,
                                     PeakFor peak_for) {
  const int64_t node = options.cluster.devices_per_node;
  const auto devices_at = [&](int64_t step) {
    return step <= node ? step : (step - node + 1) * node;
  };
  const auto peak_at = [&](int64_t step) {
    SearchOptions trial = options;
    trial.mesh.reset();
    trial.cluster.devices = devices_at(step);
    return peak_for(trial);
  };
  const auto step_of = [&](int64_t devices) {
    return devices <= node ? devices : node - 1 + (devices + node - 1) / node;
  };
  int64_t too_few = 0;
  int64_t enough =
      step_of(options.mesh ? options.mesh->size() : options.cluster.devices);
  int stalls = 0;
  for (int64_t least = INT64_MAX;;) {
    const int64_t peak = peak_at(enough);
    if (peak <= summary.memory_limit) break;
    stalls = peak > least - least / 20 ? stalls + 1 : 0;
    least = std::min(least, peak);
    if (stalls == 2 || devices_at(enough) >= kMostDevices) return std::nullopt;
    too_few = std::exchange(enough, step_of(2 * devices_at(enough)));
  }
  while (enough - too_few > 1) {
    const int64_t step = (too_few + enough) / 2;
    (peak_at(step) <= summary.memory_limit ? enough : too_few) = step;
  }
  return devices_at(enough);
}

Shortfall Diagnose(const SearchOptions& options, const SearchSummary& summary,
                   PeakFor peak_for) {
  return {
      summary.memory_limit,
      summary.price.peak_bytes_per_device - summary.memory_limit,
      std::ranges::max(summary.price.stage_memory, {}, &MemoryBreakdown::total),
      FewestDevices(options, summary, peak_for)};
}

template <typename Result>
int64_t PeakOf(const absl::StatusOr<Result>& result) {
  return result.ok() ? result->summary.price.peak_bytes_per_device : INT64_MAX;
}

}  // namespace

std::string Shortfall::ToString() const {
  std::vector<std::pair<int64_t, std::string>> parts = {
      {memory.weights, "weights"},
      {memory.gradients, "gradients"},
      {memory.optimizer, "optimizer state"},
      {memory.activations, "saved activations"},
      {memory.transient, "transient values"},
      {memory.buffers, "communication buffers"}};
  std::erase_if(parts, [](const auto& part) { return part.first == 0; });
  std::ranges::stable_sort(parts, {},
                           [](const auto& part) { return -part.first; });
  return absl::StrCat(
      "No plan was found that fits in ", FormatBytes(memory_limit),
      " on each device. The leanest needs ", FormatBytes(memory.total()),
      ", which is ", FormatBytes(excess_bytes), " too much: ",
      absl::StrJoin(parts, ", ",
                    [](std::string* out, const auto& part) {
                      absl::StrAppend(out, part.second, " ",
                                      FormatBytes(part.first));
                    }),
      ". ",
      fewest_devices
          ? absl::StrCat(
                "With the mesh and the layouts left free, ", *fewest_devices,
                *fewest_devices == 1 ? " device" : " devices", " would do.")
          : "More devices would not help.");
}

Shortfall DiagnoseInference(const ir::Function& function,
                            const InferenceRequest& request,
                            const SearchSummary& summary) {
  return Diagnose(request.options, summary, [&](const SearchOptions& options) {
    return PeakOf(
        search::ExploreInference(function, {options}, {.is_any_fit = true}));
  });
}

Shortfall DiagnoseTraining(const ir::Module& module,
                           const TrainingRequest& request,
                           const SearchSummary& summary) {
  return Diagnose(request.options, summary, [&](const SearchOptions& options) {
    TrainingRequest free{
        .options = options,
        .microbatches = request.microbatches,
        .allow_batch_statistics = request.allow_batch_statistics,
        .zero = request.zero,
        .recompute = request.recompute};
    if (request.stage_axis == "") free.stage_axis = "";
    return PeakOf(search::ExploreTraining(module, free, {.is_any_fit = true}));
  });
}

}  // namespace regatta
