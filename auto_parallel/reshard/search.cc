#include "auto_parallel/reshard/search.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "auto_parallel/reshard/state_graph.h"

namespace regatta::reshard {
namespace {

constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

// Meeting a state takes about as long as trying this many edges to known ones.
constexpr int64_t kWorkPerState = 5;

class Search {
 public:
  Search(const StateGraph& graph, const ReshardCostModel& model,
         const Score& rival)
      : graph_(graph),
        element_bytes_(SizeOf(model.dtype)),
        latency_(model.latency_bytes),
        rival_(rival) {}

  SearchResult Run(int64_t& budget) {
    const int start = NodeOf(graph_.start());
    nodes_[start].cost = 0;
    const int64_t least_peak =
        std::max(nodes_[start].shard, graph_.final_shard());
    SetLimit(least_peak);
    SearchResult result;
    while (!result.exhaustive && budget > 0) {
      if (open_.empty() || std::get<0>(open_.top()) >= ceiling_) {
        result.exhaustive = goal_ >= 0 || !RaiseLimit();
        continue;
      }
      const auto [total, remaining, node] = open_.top();
      open_.pop();
      if (total == nodes_[node].cost + remaining) Expand(node, budget);
    }
    if (goal_ >= 0) result.route = RouteTo(goal_);
    result.unbeatable =
        limit_ == least_peak && ceiling_ <= nodes_[start].remaining;
    return result;
  }

 private:
  struct Node {
    StateGraph::State state = 0;
    int64_t shard = 0;
    int64_t remaining = 0;  // A lower bound on the cost from here.
    int64_t cost = kNever;
    int parent = -1;
    StepKind arrival = StepKind::kSlice;
    bool is_goal = false;
  };

  int NodeOf(StateGraph::State state) {
    const auto [entry, is_new] =
        index_.try_emplace(state, static_cast<int>(nodes_.size()));
    if (is_new) {
      const StateGraph::Estimate estimate = graph_.Evaluate(state);
      nodes_.push_back({
          .state = state,
          .shard = estimate.shard,
          .remaining =
              estimate.collectives * latency_ + estimate.moved * element_bytes_,
          .is_goal = estimate.collectives == 0,
      });
    }
    return entry->second;
  }

  void Open(int index) {
    const Node& node = nodes_[index];
    const int64_t total = node.cost + node.remaining;
    if (total >= ceiling_) return;
    if (node.is_goal) {
      goal_ = index;
      ceiling_ = total;
    } else {
      open_.emplace(total, node.remaining, index);
    }
  }

  // Admits the reached nodes whose shards have up to `limit` elements.
  void SetLimit(int64_t limit) {
    if (limit * element_bytes_ >= rival_.peak) ceiling_ = rival_.cost;
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      if (nodes_[i].shard > limit_ && nodes_[i].shard <= limit) Open(i);
    }
    limit_ = limit;
  }

  // No route stays within the limit, so allow the next larger shard.
  bool RaiseLimit() {
    int64_t next = kNever;
    for (const Node& node : nodes_) {
      if (node.shard > limit_) next = std::min(next, node.shard);
    }
    if (next == kNever || next * element_bytes_ > rival_.peak) return false;
    SetLimit(next);
    return true;
  }

  void Expand(int index, int64_t& budget) {
    const Node source = nodes_[index];
    edges_.clear();
    // Two permutes in a row are one.
    graph_.AppendEdges(source.state, source.arrival != StepKind::kPermute,
                       budget, edges_);
    for (const StateGraph::Edge& edge : edges_) {
      if (budget <= 0) return;
      const size_t known = nodes_.size();
      const int target = NodeOf(edge.target);
      if (nodes_.size() > known) budget -= kWorkPerState;
      Node& node = nodes_[target];
      int64_t cost = source.cost;
      if (edge.kind != StepKind::kSlice) {
        cost += latency_;
        if (cost >= node.cost) continue;
        cost += element_bytes_ *
                MovedElements(edge.kind, edge.group, source.shard, node.shard);
      }
      if (cost >= node.cost) continue;
      node.cost = cost;
      node.parent = index;
      node.arrival = edge.kind;
      if (node.shard <= limit_) Open(target);
    }
  }

  Route RouteTo(int index) const {
    Route route;
    for (; nodes_[index].parent >= 0; index = nodes_[index].parent) {
      route.push_back(
          {nodes_[index].arrival, graph_.PlacementOf(nodes_[index].state)});
    }
    std::ranges::reverse(route);
    return route;
  }

  const StateGraph& graph_;
  int64_t element_bytes_;
  int64_t latency_;
  Score rival_;

  int64_t limit_ = 0;         // On the elements of a shard.
  int64_t ceiling_ = kNever;  // The cost to beat.
  int goal_ = -1;
  std::vector<Node> nodes_;
  absl::flat_hash_map<StateGraph::State, int> index_;
  std::vector<StateGraph::Edge> edges_;

  // The estimated total, what remains of it, and the node.
  using Entry = std::tuple<int64_t, int64_t, int>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> open_;
};

}  // namespace

SearchResult SearchRoute(const Space& space, const ReshardCostModel& model,
                         const Score& rival, int64_t& budget) {
  const std::optional<StateGraph> graph = StateGraph::Create(space);
  if (!graph) return {};
  return Search(*graph, model, rival).Run(budget);
}

}  // namespace regatta::reshard
