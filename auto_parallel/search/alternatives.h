#ifndef REGATTA_AUTO_PARALLEL_SEARCH_ALTERNATIVES_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_ALTERNATIVES_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/cost/cluster.h"
#include "auto_parallel/cost/cost.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/step/step_plan.h"
#include "ir/core/function.h"

namespace regatta {

// The whole plan's price with one choice changed. The ops and values next to it
// are planned again around the change, and all else stays.
struct Alternative {
  std::vector<Layout> operands;  // Empty for a tensor.
  std::vector<Layout> results;   // For a tensor, the layout that it is held in.
  double step_seconds = 0;
  int64_t peak_bytes_per_device = 0;
  bool is_chosen = false;
};

struct Alternatives {
  ir::ValueId value = ir::kNoValue;
  std::vector<Alternative> of_value;  // Fastest first.

  int op = -1;  // The op that gives the value, or else the first that reads it.
  std::vector<Alternative> of_op;
};

// `name` is that of an input, a weight, an output or an activation, or of the
// first output of a Paddle op. Each list has the chosen alternative, and at
// most `limit` in all. Layouts are on the mesh of the forward plan.
absl::StatusOr<Alternatives> FindAlternatives(const StepPlan& plan,
                                              const Cluster& cluster,
                                              const CostOptions& options,
                                              std::string_view name,
                                              size_t limit = 12);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_ALTERNATIVES_H_
