#ifndef REGATTA_AUTO_PARALLEL_SEARCH_BOUND_STAGES_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_BOUND_STAGES_H_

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

// Bounds a pipeline's slowest stage, and not only the mean of its stages.
// Layers come whole, and early stages keep more microbatches in their memory.

namespace regatta::search {

// What layers add to the objective of whichever stage has them, at least.
struct StageCosts {
  Objective objective;
  double whole = 0;  // As Relaxation::Least gives it.

  double first_layer = 0;
  double last_layer = 0;
  std::array<double, 2> each = {};  // Of the two kinds.
  double shortfall = 0;  // Of all the layers that cost less than that.

  // For so many chunks that begin, or end, at a cut.
  std::vector<double> entries;
  std::vector<double> exits;
};

// A workload's layers as stages share them. Of those between the first and the
// last, only the two kinds with most work are counted.
class LayerStock {
 public:
  // There are at least two layers.
  explicit LayerStock(const Workload& workload);

  // `sends` is as SendTerms gives it.
  StageCosts Price(Relaxation& relaxation, const Objective& objective,
                   const CostTerms& sends, int64_t devices) const;

  // Each bin is a stage of `devices`, and its load the time of a step made of
  // stages like it. That holds for every price in `costs`, if the stage fits.
  Packing PackingOf(absl::Span<const StageCosts> costs,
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
  void MeasureTilts();

  const Workload& workload_;
  std::vector<Saves> saves_;

  std::vector<int> kinds_;  // For each layer: 0, 1, or negative for neither.
  Packing chunk_;           // With the tilts that one chunk can have.
  std::array<double, 2> least_saved_ = {};
  double least_arena_ = 0;  // Of the first kind.
};

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_BOUND_STAGES_H_
