#ifndef REGATTA_AUTO_PARALLEL_COST_PRICE_H_
#define REGATTA_AUTO_PARALLEL_COST_PRICE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/cost/cost.h"
#include "auto_parallel/cost/terms.h"
#include "auto_parallel/propagate/plan.h"
#include "auto_parallel/step/step_plan.h"

namespace regatta {

struct MemoryBreakdown {
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;
  int64_t activations = 0;  // Kept for the live microbatches.
  int64_t transient = 0;    // The rest of the arena, at its fullest.
  int64_t buffers = 0;      // The arena's redistributed copies, at that time.

  int64_t total() const {
    return weights + gradients + optimizer + activations + transient + buffers;
  }
};

// As in StepPlan.
struct Pipelining {
  int stages = 1;
  int interleave = 1;
  int64_t microbatches = 1;
  absl::Span<const int> op_chunks;  // May be empty if there is one chunk.
};

// Both refer to `plan`, which must outlive them.
Pipelining PipeliningOf(const StepPlan& plan);
absl::StatusOr<CostTerms> TermsOf(const StepPlan& plan, const Cluster& cluster,
                                  const CostOptions& options = {});

// Inference keeps the inputs and results of all microbatches for the whole
// step. This is what those of `value` take besides the one that the arena
// counts.
double OtherMicrobatchBytes(const StepGraph& graph, ir::ValueId value,
                            const Layout& held, int64_t microbatches);

struct PlanPrice {
  double step_seconds = 0;
  int64_t peak_bytes_per_device = 0;

  std::vector<Cost> chunks;
  std::vector<Cost> stages;
  std::vector<MemoryBreakdown> stage_memory;
};

// Sums the terms of `plan`, which is of the terms' function and stage mesh, in
// linear time.
PlanPrice PricePlan(const CostTerms& terms, const Plan& plan,
                    const Pipelining& pipelining = {});

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_COST_PRICE_H_
