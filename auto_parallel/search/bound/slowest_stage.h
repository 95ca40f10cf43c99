#ifndef REGATTA_AUTO_PARALLEL_SEARCH_BOUND_SLOWEST_STAGE_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_BOUND_SLOWEST_STAGE_H_

#include <array>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "auto_parallel/cost/terms.h"
#include "auto_parallel/search/bound/packing.h"
#include "auto_parallel/search/bound/relaxation.h"
#include "auto_parallel/search/budget.h"
#include "auto_parallel/search/chunks.h"
#include "auto_parallel/search/workload.h"

// Bounds a pipeline's slowest stage from below, where the relaxation alone
// bounds the mean of its stages. It is a bin packing of layers into stages:
// layers cannot be divided, and early stages keep more microbatches in memory.

namespace regatta::search {

// Lower bounds on what layers add to the Lagrangian of the stage that has them.
struct LayerBounds {
  Lagrangian lagrangian;
  double whole = 0;  // As Relaxation::Minimize gives it.

  double first_layer = 0;
  double last_layer = 0;
  std::array<double, 2> each = {};  // Of the two kinds.
  double overcount = 0;  // What `each` adds to the cheaper layers, in all.

  // Entry n is the least that n chunks pay for beginning, or ending, at a cut.
  std::vector<double> entries;
  std::vector<double> exits;
};

// Of the layers between the first and the last, only the two kinds with most
// work are counted, such as attention and feed-forward blocks.
class SlowestStageBound {
 public:
  // There are at least two layers.
  explicit SlowestStageBound(const Workload& workload);

  // `sends` is as SendTerms gives it.
  LayerBounds BoundLayers(Relaxation& relaxation, const Lagrangian& lagrangian,
                          const CostTerms& sends, int64_t devices) const;

  // Each bin is a stage of `devices`, and its load the time of a step made of
  // stages like it. That holds for every multiplier in `costs`, if the stage
  // fits.
  Packing PackingOf(absl::Span<const LayerBounds> costs,
                    const Pipeline& pipeline, int64_t devices,
                    double memory_limit) const;

 private:
  // Unsplit bytes. A value is saved by the chunk that reads it, but the
  // relaxation counts it in the layer that gives it.
  struct Saves {
    double own = 0;     // Of the values that no earlier layer saves.
    double entry = 0;   // The part of that for the last layer's exit.
    double others = 0;  // Of its other values that only later layers save.
    bool exit_is_later = false;  // Whether its exit is the next one's `entry`.
  };

  void CountSaves();
  void FindKinds();
  void MeasureImbalance();

  const Workload& workload_;
  std::vector<Saves> saves_;

  std::vector<int> kinds_;  // For each layer: 0, 1, or negative for neither.
  Packing chunk_;           // With the balance constraint of one chunk.
  std::array<double, 2> least_saved_ = {};
  double least_arena_ = 0;  // Of the first kind.
};

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_BOUND_SLOWEST_STAGE_H_
