#ifndef REGATTA_AUTO_PARALLEL_RESHARD_STEP_H_
#define REGATTA_AUTO_PARALLEL_RESHARD_STEP_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "auto_parallel/layout/layout.h"
#include "ops/defs/signature.h"

namespace regatta {

enum class StepKind : uint8_t {
  kSlice,        // Local: each device keeps part of its shard.
  kMakePartial,  // Local: all but one copy become the reduction's identity.
  kAllGather,
  kAllToAll,
  kReduceScatter,
  kAllReduce,
  kPermute,
  kHalo,
};

// "all_reduce", and so on.
std::string_view StepKindName(StepKind kind);
bool Communicates(StepKind kind);

// Along `dim`, each device gets what its share of the `output_size` results
// reads through `window`, padding apart. The results are split as `dim` is.
struct Halo {
  int dim = 0;
  int64_t output_size = 0;
  ops::Window window;

  bool operator==(const Halo&) const = default;
};

// One collective, or local copy, that changes a tensor's layout.
struct ReshardStep {
  StepKind kind = StepKind::kSlice;
  Axes axes;  // Data moves only between devices that differ along these.
  Layout from;
  Layout to;
  std::vector<Halo> halos;  // For kHalo, where `to` equals `from`.

  bool operator==(const ReshardStep&) const = default;
};

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_RESHARD_STEP_H_
