#include "ir/graph_traversal.h"

#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"

namespace regatta::ir {

absl::StatusOr<std::vector<Node*>> TopologicalOrder(const Graph& graph) {
  enum class Visit : uint8_t { kNotYet, kOpen, kDone };
  std::vector<Visit> visits(graph.NodeIdLimit(), Visit::kNotYet);
  std::vector<Node*> order;
  // A depth-first walk: each open node, and how many inputs it has visited.
  std::vector<std::pair<Node*, size_t>> path;
  for (Node* root : graph.Nodes()) {
    if (!root->IsOp() || visits[root->id()] == Visit::kDone) continue;
    path.emplace_back(root, 0);
    while (!path.empty()) {
      auto& [node, visited] = path.back();
      visits[node->id()] = Visit::kOpen;
      if (visited == node->inputs().size()) {
        visits[node->id()] = Visit::kDone;
        if (node->IsOp()) order.push_back(node);
        path.pop_back();
        continue;
      }
      Node* input = node->inputs()[visited++];
      if (visits[input->id()] == Visit::kOpen) {
        return absl::InvalidArgumentError(absl::StrCat(
            "the graph has a cycle through '", input->name(), "'"));
      }
      if (visits[input->id()] == Visit::kNotYet) path.emplace_back(input, 0);
    }
  }
  return order;
}

absl::StatusOr<std::vector<Node*>> OpsNeededFor(
    const Graph& graph, absl::Span<const Node* const> vars) {
  for (const Node* var : vars) {
    if (!graph.Contains(var)) {
      return absl::InvalidArgumentError(
          "a wanted node is null or not in this graph");
    }
  }
  std::vector<bool> needed(graph.NodeIdLimit(), false);
  std::vector<const Node*> pending(vars.begin(), vars.end());
  while (!pending.empty()) {
    const Node* node = pending.back();
    pending.pop_back();
    if (needed[node->id()] || node->IsCtrlVar()) continue;
    needed[node->id()] = true;
    pending.insert(pending.end(), node->inputs().begin(), node->inputs().end());
  }
  REGATTA_ASSIGN_OR_RETURN(std::vector<Node*> ops, TopologicalOrder(graph));
  std::erase_if(ops, [&](const Node* op) { return !needed[op->id()]; });
  return ops;
}

std::vector<const Node*> FindLastVersions(const Graph& graph,
                                          absl::Span<const std::string> names) {
  absl::flat_hash_map<std::string_view, const Node*> last;
  for (const std::string& name : names) last[name] = nullptr;
  for (const Node* node : graph.Nodes()) {
    if (!node->IsVar()) continue;
    const auto found = last.find(node->name());
    if (found != last.end()) found->second = node;
  }
  std::vector<const Node*> nodes;
  nodes.reserve(names.size());
  for (const std::string& name : names) nodes.push_back(last[name]);
  return nodes;
}

}  // namespace regatta::ir
