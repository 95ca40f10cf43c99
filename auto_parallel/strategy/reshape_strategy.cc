#include "auto_parallel/strategy/reshape_strategy.h"

#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "auto_parallel/reshard/reshape.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

struct Sides {
  std::vector<Layout> inputs;
  std::vector<Layout> outputs;
};

absl::StatusOr<Sides> SplitByBatch(const ReshapeSite& site,
                                   const Strategy& strategy,
                                   const ProcessMesh& mesh) {
  REGATTA_RETURN_IF_ERROR(CheckStrategy(
      strategy, {static_cast<int>(site.input_shape.size())}, mesh.size()));
  const int64_t batch_slices = strategy[0].empty() ? 1 : strategy[0][0];
  if (NumElements(strategy[0]) != batch_slices) {
    return absl::InvalidArgumentError(
        absl::StrCat("a reshape's strategy may split only the batch, unlike ",
                     StrategyToString(strategy)));
  }
  Ints slices(site.output_shape.size(), 1);
  if (!slices.empty()) slices[0] = batch_slices;
  REGATTA_ASSIGN_OR_RETURN(
      Layout input, LayoutForSlices(strategy[0], site.input_shape, mesh));
  REGATTA_ASSIGN_OR_RETURN(Layout output,
                           LayoutForSlices(slices, site.output_shape, mesh));
  return Sides{{std::move(input)}, {std::move(output)}};
}

// Every way to slice `shape` evenly with a divisor of the mesh's devices.
absl::StatusOr<std::vector<Layout>> EvenLayouts(const Shape& shape,
                                                const ProcessMesh& mesh) {
  std::vector<Ints> all = {{}};
  for (int64_t size : shape) {
    std::vector<Ints> longer;
    for (const Ints& slices : all) {
      const int64_t most = std::gcd(size, mesh.size() / NumElements(slices));
      for (int64_t count = most; count > 0; --count) {
        if (most % count == 0) longer.emplace_back(slices).push_back(count);
      }
      if (std::ssize(longer) > kMaxParameterStrategies) {
        return absl::InvalidArgumentError(absl::StrCat(
            "a parameter of shape ", ShapeToString(shape), " has more than ",
            kMaxParameterStrategies, " strategies; give its reshape one"));
      }
    }
    all = std::move(longer);
  }
  std::vector<Layout> layouts(all.size());
  for (size_t i = 0; i < all.size(); ++i) {
    REGATTA_ASSIGN_OR_RETURN(layouts[i], LayoutForSlices(all[i], shape, mesh));
  }
  return layouts;
}

absl::StatusOr<std::vector<Layout>> OrReplicated(
    const std::vector<Layout>& layouts, const Shape& shape) {
  if (layouts.empty()) return std::vector{Layout::Replicated(shape)};
  for (const Layout& layout : layouts) {
    if (layout.shape() == shape) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "the reshape's neighbour has a layout of shape ",
        ShapeToString(layout.shape()), ", not ", ShapeToString(shape)));
  }
  return layouts;
}

absl::StatusOr<Sides> SidesOf(const ReshapeSite& site,
                              const ProcessMesh& mesh) {
  if (site.strategy) return SplitByBatch(site, *site.strategy, mesh);
  Sides sides;
  REGATTA_ASSIGN_OR_RETURN(sides.inputs,
                           site.reads_parameter
                               ? EvenLayouts(site.input_shape, mesh)
                               : OrReplicated(site.producer, site.input_shape));
  REGATTA_ASSIGN_OR_RETURN(sides.outputs,
                           OrReplicated(site.consumer, site.output_shape));
  return sides;
}

}  // namespace

absl::StatusOr<std::vector<ReshapeCandidate>> ReshapeCandidates(
    const ReshapeSite& site, const ProcessMesh& mesh,
    const ReshardCostModel& model) {
  if (mesh.empty()) return absl::InvalidArgumentError("the mesh is empty");
  REGATTA_ASSIGN_OR_RETURN(const Sides sides, SidesOf(site, mesh));
  std::vector<ReshapeCandidate> candidates;
  for (const Layout& input : sides.inputs) {
    for (const Layout& output : sides.outputs) {
      REGATTA_ASSIGN_OR_RETURN(const ReshapePlan plan,
                               PlanReshape(input, output, mesh, model));
      candidates.push_back({input, output, ReshardCost(plan, model)});
    }
  }
  return candidates;
}

}  // namespace regatta
