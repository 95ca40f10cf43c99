#ifndef REGATTA_AUTO_PARALLEL_SEARCH_BOUND_DEGREES_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_BOUND_DEGREES_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "auto_parallel/cost/cluster.h"

// Relaxes layouts to their degrees of parallelism, so that one calculation
// covers all meshes. A stage's devices are the product of two *tiers*: the
// devices within a node, and the nodes. Of a layout, only its degrees in each
// tier are kept.

namespace regatta::search {

inline constexpr int kWithin = 0;
inline constexpr int kBetween = 1;

// Over how many of a tier's devices a layout is split, and partial. It is
// replicated over the rest.
struct Degrees {
  int64_t tokens = 1;  // See Forest::token_dims.
  int64_t features = 1;
  int64_t partial = 1;

  int64_t shards() const { return tokens * features; }

  bool operator==(const Degrees&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const Degrees& s) {
    return H::combine(std::move(hash), s.tokens, s.features, s.partial);
  }
};

// Visits each way to write `number` as an ordered product of `count` factors.
void ForEachProduct(int64_t number, int count,
                    absl::FunctionRef<void(absl::Span<const int64_t>)> visit);

// Numbers the possible Degrees of one tier, and bounds from below what a
// redistribution between any two spends in that tier. The sum for both tiers
// never exceeds RedistributionSeconds.
class Tier {
 public:
  // Without `has_tokens`, all dimensions count as features.
  Tier(const Cluster& cluster, int64_t within, int64_t between, int tier,
       bool has_tokens);

  int64_t devices() const { return devices_; }
  int size() const { return static_cast<int>(degrees_.size()); }
  const Degrees& operator[](int index) const { return degrees_[index]; }
  int IndexOf(const Degrees& degrees) const { return indices_.at(degrees); }

  // The same split with nothing partial.
  int Reduced(int index) const { return reduced_[index]; }

  bool IsAllPartial(int index) const {
    return degrees_[index].partial == devices_;
  }

  // `bytes` are of the whole tensor. An all-reduce between nodes is much
  // cheaper as part of a hierarchical one over all the devices within them too,
  // so the bound is tighter where `may_join` rules that out.
  float Seconds(int from, int to, float bytes, bool may_join) const {
    const Move& move = moves_[static_cast<size_t>(from) * degrees_.size() + to];
    return move.latency + (may_join ? move.joined : move.apart) * bytes;
  }

 private:
  struct Move {
    float joined = 0;  // Seconds for each byte, with `may_join`.
    float apart = 0;   // Without it.
    float latency = 0;
  };

  int64_t devices_;
  std::vector<Degrees> degrees_;
  absl::flat_hash_map<Degrees, int> indices_;
  std::vector<int> reduced_;
  std::vector<Move> moves_;
};

// The devices of one stage.
struct Tiers {
  Tiers(const Cluster& cluster, int64_t within, int64_t between,
        bool has_tokens);

  // How many pairs of Degrees, one of each tier, those would have.
  static int64_t CountDegrees(int64_t within, int64_t between, bool has_tokens);

  const Tier& operator[](int tier) const { return tiers[tier]; }

  std::vector<Tier> tiers;
};

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_BOUND_DEGREES_H_
