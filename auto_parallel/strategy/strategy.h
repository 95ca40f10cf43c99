#ifndef REGATTA_AUTO_PARALLEL_STRATEGY_STRATEGY_H_
#define REGATTA_AUTO_PARALLEL_STRATEGY_STRATEGY_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/layout/process_mesh.h"
#include "framework/base/shape.h"

namespace regatta {

// MindSpore's way to split an op: for each input, the number of slices along
// each dimension. Slices need not be even.
using Strategy = std::vector<Ints>;

// "((2,1),(1,4))". Spaces, square brackets and Python's trailing commas, as in
// "((4,),)", are accepted.
absl::StatusOr<Strategy> ParseStrategy(std::string_view text);
std::string StrategyToString(const Strategy& strategy);

// Checks the number of inputs, their ranks, and that each one's slices divide
// the `devices` of the op's stage.
absl::Status CheckStrategy(const Strategy& strategy,
                           absl::Span<const int> input_ranks, int64_t devices);

// The strategy of an op whose inputs have these layouts. An error if one is
// partial or splits an inner piece, which a strategy cannot say.
absl::StatusOr<Strategy> StrategyOf(absl::Span<const Layout> inputs);

// Gives each of `slices` in turn the most major devices of `mesh` that are
// left, as a device matrix does, using parts of axes where needed.
absl::StatusOr<std::vector<Axes>> AxesForSlices(
    absl::Span<const int64_t> slices, const ProcessMesh& mesh);

// The layout of one tensor with that many slices along each dimension.
absl::StatusOr<Layout> LayoutForSlices(absl::Span<const int64_t> slices,
                                       absl::Span<const int64_t> shape,
                                       const ProcessMesh& mesh);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_STRATEGY_STRATEGY_H_
