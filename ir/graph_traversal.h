#ifndef REGATTA_IR_GRAPH_TRAVERSAL_H_
#define REGATTA_IR_GRAPH_TRAVERSAL_H_

// Walks over a Graph. All are iterative, and linear in its nodes and edges.

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/graph.h"
#include "ir/node.h"

namespace regatta::ir {

// The op nodes, each after all that it depends on and otherwise by id, so an
// unedited graph gives its block's order. A cycle is an error.
absl::StatusOr<std::vector<Node*>> TopologicalOrder(const Graph& graph);

// The op nodes that the values of `vars` depend on, in TopologicalOrder.
// Control dependencies order ops, but never make one needed.
absl::StatusOr<std::vector<Node*>> OpsNeededFor(
    const Graph& graph, absl::Span<const Node* const> vars);

// For each name, the node of the var's last version; null if no op uses it.
std::vector<const Node*> FindLastVersions(const Graph& graph,
                                          absl::Span<const std::string> names);

}  // namespace regatta::ir

#endif  // REGATTA_IR_GRAPH_TRAVERSAL_H_
