#ifndef REGATTA_AUTO_PARALLEL_SEARCH_BOUND_FOREST_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_BOUND_FOREST_H_

#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "auto_parallel/search/workload.h"
#include "ir/core/function.h"

namespace regatta::search {

// Relaxes a function's graph to a forest, by dual decomposition. Each reader of
// a value gets a copy of all that led to the value, with layouts of its own,
// and pays a share of that copy's cost. A value's shares sum to at most 1, so
// no plan costs less than the forest's minimum. Any such shares, and any
// marking of dimensions, give a lower bound; these make it tight.
struct Forest {
  // Without `has_tokens`, no dimension is marked.
  Forest(const Workload& workload, bool has_tokens);

  // For each op node, the share of each operand.
  std::vector<absl::InlinedVector<float, 3>> shares;

  // For each value, a bit for each token dimension: one that comes from an
  // input's, as the batch and the sequence do. The others are features.
  static constexpr int kMaxDims = 32;
  std::vector<uint32_t> token_dims;

  bool IsTokenDim(ir::ValueId value, int dim) const {
    return dim < kMaxDims && (token_dims[value] >> dim & 1) != 0;
  }
};

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_BOUND_FOREST_H_
