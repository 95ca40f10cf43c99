#ifndef REGATTA_IR_CLUSTER_CLUSTER_H_
#define REGATTA_IR_CLUSTER_CLUSTER_H_

#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "ir/core/function.h"

namespace regatta::ir {

// What an op may do in a cluster. All but the first two have one result.
enum class Role : uint8_t {
  kBarrier,  // Stays alone, and no cluster has ops on both sides of it.
  kOpaque,   // Stays alone.
  kAlias,    // A view that is free when it stays alone.
  kView,     // Only changes indices, so each reader may have its own copy.
  kCompute,  // Is computed where it is read.
  kChecked,  // The same, but it can fail, so no element may be skipped.
  kRoot,     // Takes in its producers, but its result is always stored.
};

// How the elements of a value are read, from best to worst.
enum class Read : uint8_t {
  kEachOnce,
  kSomeOnce,
  kRepeatedly,
  kFromMemory,  // At places that depend on the data.
};

struct OpTraits {
  Role role = Role::kOpaque;
  absl::InlinedVector<Read, 4> reads;  // For each operand, if it may cluster.
};

// Ops that run as one, in the place of the last of them.
struct Cluster {
  std::vector<int> ops;  // Indices, ascending. Views may be in other clusters.
  ValueIds outputs;      // The last op's result, then any others to store.
};

inline constexpr int kMaxClusterOps = 48;

// Groups each op that may cluster with the ops that read it, in near-linear
// time. No element is computed under a repeated read, and the ops of a cluster
// have one stream and priority. Clusters come in the order in which they run.
// A result that leaves a cluster is read only after it, so there is no cycle.
std::vector<Cluster> FindClusters(const Function& function,
                                  absl::FunctionRef<OpTraits(const Op&)> rules);

}  // namespace regatta::ir

#endif  // REGATTA_IR_CLUSTER_CLUSTER_H_
