#ifndef REGATTA_AUTO_PARALLEL_SEARCH_BOUND_FRONTIER_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_BOUND_FRONTIER_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "auto_parallel/search/bound/climb.h"
#include "auto_parallel/search/bound/forest.h"
#include "auto_parallel/search/bound/relaxation.h"
#include "auto_parallel/search/bound/stages.h"
#include "auto_parallel/search/budget.h"
#include "auto_parallel/search/chunks.h"
#include "auto_parallel/search/openings.h"
#include "auto_parallel/search/request.h"
#include "auto_parallel/search/workload.h"

namespace regatta::search {

// A workload in a pipeline of so many stages.
struct Branch {
  Pipeline PipelineOf(int interleave) const {
    return {staging.stages, interleave, workload->microbatches};
  }

  const Workload* workload = nullptr;
  Staging staging;

  // See floors.h.
  double least_bytes = 0;
  double least_arena = 0;
  double least_compute = 0;
  std::vector<double> least_sends;
};

// Covers all the plans that a request allows with *regions*, each with a bound
// on those of its plans that fit, and raises the lowest of the bounds.
class Frontier {
 public:
  Frontier(const TrainingRequest& request, double memory_limit, Budget& budget);

  void Add(const Workload& workload, Staging staging);

  // Stands for plans that were left out, none of them faster than `seconds`.
  void AddUnexplored(double seconds);

  struct Step {
    int branch = -1;        // Negative if no bound is left to raise.
    bool is_final = false;  // The region's bound can rise no further.
  };

  // Does a little work on the lowest open region, unless it has `enough`.
  Step Raise(double enough);

  // Makes every bound count at least the compute.
  void CountAllCompute();

  double Lowest() const;
  const std::deque<Branch>& branches() const { return branches_; }
  std::vector<double> BranchBounds() const;

 private:
  enum class Depth : uint8_t {
    kFlops,
    kCoarse,  // The relaxation, with all dimensions alike.
    kFine,
  };

  // Some of a branch's interleavings, at some ZeRO levels.
  struct Region {
    struct Interleave {
      int count = 1;
      double bound = 0;
      size_t packed_samples = 0;  // How many `stage_costs` that has seen.
    };
    const Interleave& lowest() const;

    int branch = 0;
    Depth depth = Depth::kFlops;
    std::vector<Interleave> interleaves;
    int least_zero = 0;
    int most_zero = 3;

    // What the relaxation gave at this depth, for each worth of memory.
    std::vector<Sample> samples;
    std::vector<StageCosts> stage_costs;  // For each, if it has stages to pack.
    double first_worth = 0;
  };

  void Push(Region region);
  void Close(int branch, double bound);
  void CountCompute(Region& region);
  double LeastSeconds(const Branch& branch, int interleave) const;
  Weights WeightsOf(const Region& region) const;
  double BytePrice(const Branch& branch, double worth) const;
  double BoundOf(const Region& region, int interleave,
                 const Sample& sample) const;
  bool IsPacked(const Region& region) const;
  double PackedBound(const Region& region, int interleave, size_t first_sample,
                     size_t samples);
  bool Pack(Region& region);
  Relaxation* RelaxationOf(int branch, bool has_tokens);
  bool Relax(Region& region);
  std::optional<int> Parting(const Region& region) const;
  bool Deepen(Region& region, double enough);

  const TrainingRequest& request_;
  const Cluster& cluster_;
  const double memory_limit_;
  Budget& budget_;

  std::deque<Branch> branches_;
  std::multimap<double, Region> regions_;
  std::vector<double>
      closed_;  // For each branch, the least of its other bounds.
  double lowest_closed_;

  absl::node_hash_map<std::pair<const Workload*, bool>, Forest> forests_;
  absl::node_hash_map<const Workload*, LayerStock> stocks_;
  absl::node_hash_map<std::tuple<int64_t, int64_t, bool>, Lattice> lattices_;
  absl::node_hash_map<std::pair<int, bool>, Relaxation> relaxations_;
};

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_BOUND_FRONTIER_H_
