#include "ir/graph_to_program.h"

#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "ir/graph_traversal.h"

namespace regatta::ir {
namespace {

// A program has one value for each name, where a graph has many versions.
absl::Status CheckVersions(const std::vector<Node*>& ops) {
  absl::flat_hash_map<std::string_view, const Node*> written;
  for (const Node* op : ops) {
    for (const Node* var : op->inputs()) {
      const auto found = written.find(var->name());
      if (found != written.end() && found->second != var) {
        return absl::FailedPreconditionError(absl::StrCat(
            "op ", op->name(), " would read '", var->name(),
            "' after it is overwritten; add a control dependency"));
      }
    }
    for (const Node* var : op->outputs()) {
      if (!var->IsCtrlVar()) written[var->name()] = var;
    }
  }
  return absl::OkStatus();
}

absl::Status WriteBlock(const Graph& graph, BlockDesc& block) {
  REGATTA_ASSIGN_OR_RETURN(const auto ops, TopologicalOrder(graph));
  REGATTA_RETURN_IF_ERROR(CheckVersions(ops));
  block.ClearOps();
  for (const Node* op : ops) {
    if (op->op() == nullptr) {
      return absl::FailedPreconditionError(
          absl::StrCat("op node '", op->name(), "' has no desc"));
    }
    block.AppendOp(*op->op());
  }
  for (const Node* node : graph.Nodes()) {
    if (node->var() == nullptr) continue;
    const bool is_outer = block.FindVar(node->name()) == nullptr &&
                          block.FindVarRecursive(node->name()) != nullptr;
    if (!is_outer) block.SetVar(*node->var());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ProgramDesc> GraphToProgram(const Graph& graph) {
  if (!graph.IsMainGraph()) {
    return absl::InvalidArgumentError("only a main graph makes a program");
  }
  ProgramDesc program = graph.program();
  REGATTA_RETURN_IF_ERROR(WriteBlock(graph, *program.mutable_block(0)));
  for (int32_t index = 1; index < graph.SubGraphsSize(); ++index) {
    REGATTA_ASSIGN_OR_RETURN(const Graph* sub_graph, graph.GetSubGraph(index));
    REGATTA_RETURN_IF_ERROR(
        WriteBlock(*sub_graph, *program.mutable_block(index)));
  }
  return program;
}

}  // namespace regatta::ir
