#include "ir/cluster/cluster.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "ir/core/function.h"

namespace regatta::ir {
namespace {

bool AreScheduledAlike(const Op& first, const Op& second) {
  const Origin plain;
  const Origin& a = first.origin ? *first.origin : plain;
  const Origin& b = second.origin ? *second.origin : plain;
  return a.execution_stream == b.execution_stream &&
         a.scheduling_priority == b.scheduling_priority;
}

// Visits ops from last to first. A *place* is the index of a lone op or of a
// cluster's last op, or the number of ops for the function's outputs.
class Clusterer {
 public:
  explicit Clusterer(const Function& function)
      : function_(function),
        readers_(function.values.size()),
        clusters_(function.ops.size()),
        next_barrier_(std::ssize(function.ops)) {
    for (const Binding& output : function.outputs) {
      Note(output.value, next_barrier_, Read::kFromMemory);
    }
  }

  void Visit(int index, const OpTraits& traits) {
    if (traits.role == Role::kBarrier) next_barrier_ = index;
    if (traits.role <= Role::kOpaque) return LeaveAlone(index);
    const ValueId result = function_.ops[index].outputs[0];
    const Readers readers = std::move(readers_[result]);
    if (traits.role <= Role::kView && AllCanTake(readers, index)) {
      for (const auto& [place, read] : readers)
        Join(place, index, traits, read);
    } else if (traits.role == Role::kAlias) {
      LeaveAlone(index);
    } else if (FirstCanCompute(readers, index, traits.role)) {
      const auto [place, read] = readers.back();
      Join(place, index, traits, read);
      if (readers.size() > 1) clusters_[place].outputs.push_back(result);
    } else {
      Join(index, index, traits, Read::kEachOnce);
      clusters_[index].outputs.push_back(result);
    }
  }

  std::vector<Cluster> Finish() {
    std::erase_if(clusters_, [](const Cluster& c) { return c.ops.empty(); });
    for (Cluster& cluster : clusters_) std::ranges::reverse(cluster.ops);
    return std::move(clusters_);
  }

 private:
  // For each place that reads a value, the worst way in which it does. The
  // places descend, as they are mostly met.
  using Readers = absl::InlinedVector<std::pair<int, Read>, 2>;

  void Note(ValueId value, int place, Read read) {
    Readers& readers = readers_[value];
    auto at = readers.end();
    while (at != readers.begin() && (at - 1)->first <= place) --at;
    if (at == readers.end() || at->first != place)
      at = readers.insert(at, {place, read});
    at->second = std::max(at->second, read);
  }

  bool CanTake(int place, Read read, int index) const {
    return read != Read::kFromMemory && place < next_barrier_ &&
           std::ssize(clusters_[place].ops) < kMaxClusterOps &&
           AreScheduledAlike(function_.ops[place], function_.ops[index]);
  }

  bool AllCanTake(const Readers& readers, int index) const {
    return !readers.empty() && std::ranges::all_of(readers, [&](auto reader) {
      return CanTake(reader.first, reader.second, index);
    });
  }

  // Only the first reader may compute a value that others read too: they all
  // run after it.
  bool FirstCanCompute(const Readers& readers, int index, Role role) const {
    if (readers.empty() || role == Role::kRoot) return false;
    const auto [place, read] = readers.back();
    const bool needs_all = readers.size() > 1 || role == Role::kChecked;
    return read <= (needs_all ? Read::kEachOnce : Read::kSomeOnce) &&
           CanTake(place, read, index);
  }

  void LeaveAlone(int index) {
    for (const ValueId input : function_.ops[index].inputs) {
      Note(input, index, Read::kFromMemory);
    }
  }

  void Join(int place, int index, const OpTraits& traits, Read of_result) {
    clusters_[place].ops.push_back(index);
    const ValueIds& inputs = function_.ops[index].inputs;
    for (int i = 0; i < std::ssize(inputs); ++i) {
      Note(inputs[i], place, std::max(of_result, traits.reads[i]));
    }
  }

  const Function& function_;
  std::vector<Readers> readers_;   // By value.
  std::vector<Cluster> clusters_;  // By place.
  int next_barrier_;
};

}  // namespace

std::vector<Cluster> FindClusters(
    const Function& function, absl::FunctionRef<OpTraits(const Op&)> rules) {
  Clusterer clusterer(function);
  for (int index = std::ssize(function.ops) - 1; index >= 0; --index) {
    clusterer.Visit(index, rules(function.ops[index]));
  }
  return clusterer.Finish();
}

}  // namespace regatta::ir
