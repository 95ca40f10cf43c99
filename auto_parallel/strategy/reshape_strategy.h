#ifndef REGATTA_AUTO_PARALLEL_STRATEGY_RESHAPE_STRATEGY_H_
#define REGATTA_AUTO_PARALLEL_STRATEGY_RESHAPE_STRATEGY_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/reshard/cost.h"
#include "auto_parallel/strategy/strategy.h"
#include "framework/base/shape.h"

namespace regatta {

// A reshape, and what is known around it.
struct ReshapeSite {
  Shape input_shape;
  Shape output_shape;

  // The user's: one input, of which only the batch (dimension 0) is split.
  std::optional<Strategy> strategy;

  // The candidates of the op before and the op after; none if there is no op.
  std::vector<Layout> producer;
  std::vector<Layout> consumer;

  bool reads_parameter = false;
};

struct ReshapeCandidate {
  Layout input;
  Layout output;
  int64_t cost = 0;  // ReshardCost of the redistribution across the reshape.
};

inline constexpr int64_t kMaxParameterStrategies = 4096;

// With a strategy there is one candidate, split by the batch on both sides.
// Otherwise there is one for each pair of the producer's and the consumer's
// layouts, replicated where there are none, the producer's varying slowest. A
// parameter has every even strategy, the most data-parallel first.
absl::StatusOr<std::vector<ReshapeCandidate>> ReshapeCandidates(
    const ReshapeSite& site, const ProcessMesh& mesh,
    const ReshardCostModel& model = {});

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_STRATEGY_RESHAPE_STRATEGY_H_
