#include "ir/block_to_graph.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace regatta::ir {
namespace {

// What an op uses besides the vars in its slots.
OuterVars HiddenUses(const OpDesc& op, absl::Span<const OuterVars> outer_vars) {
  OuterVars uses;
  for (const auto& [name, value] : op.attrs()) {
    if (const auto* var = value.get_if<VarRef>()) {
      uses.reads.push_back(var->name);
    } else if (const auto* vars = value.get_if<std::vector<VarRef>>()) {
      for (const VarRef& item : *vars) uses.reads.push_back(item.name);
    }
  }
  for (const int32_t index : op.SubBlocks()) {
    if (index < 0 || index >= std::ssize(outer_vars)) continue;
    const auto& [reads, writes] = outer_vars[index];
    uses.reads.insert(uses.reads.end(), reads.begin(), reads.end());
    uses.writes.insert(uses.writes.end(), writes.begin(), writes.end());
  }
  return uses;
}

// A name that both blocks declare counts as outer: a spare edge is harmless,
// and a missing one is not.
bool IsOuter(const BlockDesc& block, const std::string& name) {
  if (name == kEmptyVarName) return false;
  return block.FindVar(name) == nullptr ||
         (block.parent() != nullptr &&
          block.parent()->FindVarRecursive(name) != nullptr);
}

void KeepOuter(const BlockDesc& block, std::vector<std::string>& names) {
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  std::erase_if(names,
                [&](const std::string& name) { return !IsOuter(block, name); });
}

void Append(std::vector<std::string> names, std::vector<std::string>& to) {
  for (std::string& name : names) to.push_back(std::move(name));
}

class GraphBuilder {
 public:
  explicit GraphBuilder(Graph& graph) : graph_(graph) {}

  void AddOp(const OpDesc& desc, const OuterVars& hidden) {
    op_ = graph_.CreateOpNode(desc);
    predecessors_ = {op_};
    std::vector<std::string> writes = desc.OutputArgumentNames();
    AppendMissing(hidden.writes, writes);

    std::vector<std::string> reads = desc.InputArgumentNames();
    AppendMissing(hidden.reads, reads);
    AppendMissing(PartlyWritten(desc, writes), reads);

    for (const std::string& name : reads) Read(name);
    for (const std::string& name : writes) Write(name);
  }

 private:
  static void AppendMissing(const std::vector<std::string>& names,
                            std::vector<std::string>& to) {
    if (names.empty()) return;
    absl::flat_hash_set<std::string> present(to.begin(), to.end());
    for (const std::string& name : names) {
      if (present.insert(name).second) to.push_back(name);
    }
  }

  // Those of `writes` whose earlier value may survive the op.
  std::vector<std::string> PartlyWritten(
      const OpDesc& desc, const std::vector<std::string>& writes) const {
    const bool is_control_flow = !desc.SubBlocks().empty();
    std::vector<std::string> names;
    for (const std::string& name : writes) {
      const auto found = latest_.find(name);
      if (found == latest_.end()) continue;
      const VarDesc* var = found->second->var();
      if (is_control_flow ||
          (var != nullptr && var->type() == VarType::kLodTensorArray)) {
        names.push_back(name);
      }
    }
    return names;
  }

  void Read(const std::string& name) {
    if (name == kEmptyVarName) return;
    Node*& var = latest_[name];
    if (var == nullptr) var = graph_.CreateVersionOf(name);
    Link(var, op_);
    predecessors_.insert(var->inputs().begin(), var->inputs().end());
  }

  void Write(const std::string& name) {
    if (name == kEmptyVarName) return;
    Node* var = graph_.CreateVersionOf(name);
    Link(op_, var);
    const Node* previous = std::exchange(latest_[name], var);
    if (previous == nullptr) return;
    for (Node* writer : previous->inputs()) RunAfter(writer);
    for (Node* reader : previous->outputs()) RunAfter(reader);
  }

  void RunAfter(Node* earlier) {
    if (!predecessors_.insert(earlier).second) return;
    Node* dependency = graph_.CreateControlDepVar();
    Link(earlier, dependency);
    Link(dependency, op_);
  }

  // Cannot fail, since we made both nodes.
  void Link(Node* from, Node* to) { graph_.Link(from, to).IgnoreError(); }

  Graph& graph_;
  absl::flat_hash_map<std::string, Node*> latest_;
  Node* op_ = nullptr;
  // The current op, and those that an edge already puts before it.
  absl::flat_hash_set<const Node*> predecessors_;
};

}  // namespace

std::vector<OuterVars> FindOuterVars(const ProgramDesc& program) {
  std::vector<OuterVars> outer_vars(program.num_blocks());
  // A sub-block follows the block of its op, so it is finished first.
  for (int32_t index = program.num_blocks() - 1; index > 0; --index) {
    const BlockDesc& block = program.block(index);
    OuterVars uses;
    for (const OpDesc& op : block.ops()) {
      OuterVars hidden = HiddenUses(op, outer_vars);
      Append(op.InputArgumentNames(), uses.reads);
      Append(op.OutputArgumentNames(), uses.writes);
      Append(std::move(hidden.reads), uses.reads);
      Append(std::move(hidden.writes), uses.writes);
    }
    KeepOuter(block, uses.reads);
    KeepOuter(block, uses.writes);
    outer_vars[index] = std::move(uses);
  }
  return outer_vars;
}

void BlockToGraph(absl::Span<const OuterVars> outer_vars, Graph& graph) {
  GraphBuilder builder(graph);
  for (const OpDesc& op : graph.program().block(graph.block_index()).ops()) {
    builder.AddOp(op, HiddenUses(op, outer_vars));
  }
}

}  // namespace regatta::ir
