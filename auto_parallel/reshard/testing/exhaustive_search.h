#ifndef REGATTA_AUTO_PARALLEL_RESHARD_TESTING_EXHAUSTIVE_SEARCH_H_
#define REGATTA_AUTO_PARALLEL_RESHARD_TESTING_EXHAUSTIVE_SEARCH_H_

#include <cstdint>
#include <vector>

#include "auto_parallel/layout/layout.h"
#include "auto_parallel/layout/process_mesh.h"
#include "framework/base/shape.h"

namespace regatta {

// The tests' oracle, which shares no code with the planner. It lists every
// layout without inner pieces, decides from each device's box of elements which
// collectives join which two, and finds shortest paths. Each axis of the mesh
// has a prime size, or 4.
class ExhaustiveSearch {
 public:
  struct Best {
    int64_t peak = 0;  // Both in elements.
    int64_t cost = 0;
  };

  ExhaustiveSearch(const Shape& shape, const ProcessMesh& mesh,
                   const std::vector<Reduction>& reductions);

  const std::vector<Layout>& layouts() const { return layouts_; }

  // For each layout, the least peak of a path from layout number `source`, and
  // the least cost at that peak.
  std::vector<Best> From(int source, int64_t latency) const;

 private:
  struct Edge {
    int target = 0;
    int64_t moved = 0;
    bool communicates = true;
    bool is_all_reduce = false;
  };

  std::vector<int64_t> Costs(int source, int64_t latency, int64_t limit) const;

  std::vector<Layout> layouts_;
  std::vector<int64_t> shard_;  // The largest of each layout.
  std::vector<std::vector<Edge>> edges_;

  // The layouts that each can end in by becoming partial. Nothing follows that.
  std::vector<std::vector<int>> endings_;
};

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_RESHARD_TESTING_EXHAUSTIVE_SEARCH_H_
