#include "ops/import/shared_memory.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "framework/block_desc.h"
#include "framework/io/pir_ops.h"
#include "framework/op_desc.h"
#include "framework/pir_names.h"
#include "framework/program_limits.h"
#include "framework/var_desc.h"
#include "ops/import/hoisted_detach.h"
#include "ops/import/program_edits.h"
#include "ops/import/statistics.h"
#include "ops/import/var_uses.h"

namespace regatta::ops::lowering {
namespace {

// How a var shares the memory of another.
enum class Link : uint8_t {
  kSame,     // It is the same tensor under a new name.
  kWhole,    // It has all the elements, in their order.
  kReshape,  // That too, but it is a copy if they do not lie in that order.
  kPart,
};

constexpr std::pair<std::string_view, Link> kViews[] = {
    {"share_data", Link::kWhole},
    {"squeeze", Link::kWhole},
    {"squeeze2", Link::kWhole},
    {"unsqueeze", Link::kWhole},
    {"unsqueeze2", Link::kWhole},
    {"view_shape", Link::kWhole},
    {"reshape", Link::kReshape},
    {"reshape2", Link::kReshape},
    {"legacy_reshape", Link::kReshape},
    {"flatten", Link::kReshape},
    {"flatten2", Link::kReshape},
    {"flatten_contiguous_range", Link::kReshape},
    {"slice", Link::kPart},
    {"strided_slice", Link::kPart},
    {"transpose", Link::kPart},
    {"transpose2", Link::kPart},
    {"diagonal", Link::kPart},
};

// Of views of views, which bounds the recursion.
constexpr int kMaxDepth = 256;

std::optional<Link> ViewKind(const OpDesc& op) {
  const std::string_view type = PlainType(op);
  for (const auto& [view, link] : kViews) {
    if (view == type) return link;
  }
  return std::nullopt;
}

// The slot that has an op's main operand first, and the one with its result.
std::string_view OperandSlot(const OpDesc& op) {
  if (!op.Input(kPirOperands).empty()) return kPirOperands;
  return op.Input("X").empty() ? "Input" : "X";
}
std::string_view ResultSlot(const OpDesc& op) {
  return op.Output(kPirResults).empty() ? "Out" : kPirResults;
}

// The operand of a .json's op that its first result overwrites, or null.
const std::string* Overwritten(const OpDesc& op) {
  const std::vector<std::string>& operands = op.Input(kPirOperands);
  const std::optional<size_t> position = OverwrittenOperand(op, 0);
  // A cast in place takes new memory.
  if (!position || *position >= operands.size() || PlainType(op) == "cast" ||
      op.Output(kPirResults).empty()) {
    return nullptr;
  }
  return &operands[*position];
}

// The vars that share memory form a tree, with views below their operands.
struct Node {
  std::string var;
  Node* parent = nullptr;
  Link link = Link::kSame;
  const OpDesc* view = nullptr;  // The op that made a part.
  std::vector<Node*> children = {};
  int depth = 0;
  bool is_parameter = false;
  bool is_detached = false;
  bool is_in_part = false;
};

class Memory {
 public:
  Memory(const Model& model, ProgramDesc& program)
      : program_(program), uses_(model, program) {
    for (const ModelTensor& parameter : model.parameters) {
      parameters_.insert(parameter.var);
    }
  }

  std::set<std::string> Run() && {
    VisitBlock(0);
    std::move(insertions_).Apply(program_);
    return std::move(statistics_);
  }

 private:
  struct Position {
    int32_t block = 0;
    size_t op = 0;
  };

  void VisitBlock(int32_t index) {
    BlockDesc& block = *program_.mutable_block(index);
    for (size_t i = 0; i < block.ops().size(); ++i) {
      ++number_;
      at_ = {index, i};
      OpDesc& op = *block.mutable_op(i);
      if (!op.SubBlocks().empty()) {
        VisitControl(op);
      } else if (op.type() != kUpdateOp && op.type() != "builtin.parameter") {
        VisitOp(op);
      }
    }
  }

  // A branch's result is what both sides yield, if that is one var, and a
  // loop's is its operand if the body only writes that in place.
  void VisitControl(const OpDesc& op) {
    const Position at = at_;
    const std::vector<std::string>& operands = op.Input(kPirOperands);
    const std::vector<std::string>& results = op.Output(kPirResults);
    std::vector<std::string> sources(results.size());
    const std::vector<int32_t> blocks = op.SubBlocks();
    if (op.type() == "pd_op.while") {
      const BlockDesc& body = program_.block(blocks[0]);
      const std::vector<std::string> yields = Yields(body);
      const size_t count = std::min(results.size(), body.arguments().size());
      for (size_t i = 0; i < count; ++i) {
        if (i + 1 < std::min(yields.size(), operands.size()) &&
            yields[i + 1] == body.arguments()[i]) {
          sources[i] = operands[i + 1];
          Attach(Find(sources[i]), body.arguments()[i], Link::kSame);
        }
      }
    } else if (op.type() == "pd_op.if" && blocks.size() == 2) {
      const auto first = Yields(program_.block(blocks[0]));
      const auto second = Yields(program_.block(blocks[1]));
      for (size_t i = 0; i < results.size(); ++i) {
        if (i < std::min(first.size(), second.size()) &&
            first[i] == second[i]) {
          sources[i] = first[i];
        }
      }
    }
    for (const int32_t block : blocks) VisitBlock(block);
    at_ = at;
    for (size_t i = 0; i < results.size(); ++i) {
      if (!sources[i].empty()) Rename(sources[i], results[i]);
    }
  }

  // What a block yields, by the names from before its own writes in place.
  std::vector<std::string> Yields(const BlockDesc& block) const {
    if (block.ops().empty()) return {};
    std::vector<std::string> vars = block.ops().back().Input(kPirOperands);
    absl::flat_hash_map<std::string, std::string> first_names;
    const auto first_name = [&](const std::string& var) {
      const auto found = first_names.find(var);
      return found == first_names.end() ? var : found->second;
    };
    for (const OpDesc& op : block.ops()) {
      if (const std::string* var = Overwritten(op)) {
        std::string first = first_name(*var);
        first_names[op.Output(kPirResults)[0]] = std::move(first);
      }
    }
    for (std::string& var : vars) var = first_name(var);
    return vars;
  }

  void VisitOp(OpDesc& op) {
    const std::vector<Statistic> statistics = NameStatistics(op);
    if (!statistics.empty()) return VisitStatistics(op, statistics);
    const std::vector<std::string>& operands = op.Input(OperandSlot(op));
    const std::vector<std::string>& results = op.Output(ResultSlot(op));
    if (!operands.empty() && !results.empty()) {
      const std::string& operand = operands[0];
      const std::string& result = results[0];
      if (op.type() == "share_data") parameters_.erase(result);
      if (const auto link = ViewKind(op);
          link && !parameters_.contains(result)) {
        return VisitView(op, *link, operand, result);
      }
      if (const std::string* var = Overwritten(op)) return Write(*var, result);
      if (op.type() == "set_value" && IsWriteInPlace(operand, result)) {
        return Write(operand, result);
      }
    }
    for (const std::string& var : op.OutputArgumentNames()) {
      if (parameters_.contains(var)) {
        Write(var, var);
      } else if (const auto found = nodes_.find(var); found != nodes_.end()) {
        VisitRewrite(op, *found->second);
      }
    }
  }

  void VisitStatistics(const OpDesc& op,
                       const std::vector<Statistic>& statistics) {
    const bool updates = UpdatesStatistics(op);
    for (const auto& [before, after] : statistics) {
      const Node& root = Root(Find(before));
      if (root.is_parameter) statistics_.insert(root.var);
      if (updates) {
        if (!root.is_parameter) Emit(StopOp(after));
        Write(before, after, /*stops=*/true);
      } else if (!after.empty()) {
        Rename(before, after);
      }
    }
  }

  void VisitView(const OpDesc& op, Link link, const std::string& operand,
                 const std::string& result) {
    Forget(result);
    if (operand == result) return;
    Node& source = Find(operand);
    if (link == Link::kReshape && source.is_in_part) return;
    Node& node = Attach(source, result, link);
    node.view = &op;
    node.is_detached |= PlainType(op) == "share_data";
  }

  // A .pdmodel has one op for `x[i] = y` and for paddle.static.setitem, after
  // which the old x can still be read.
  bool IsWriteInPlace(const std::string& operand, const std::string& result) {
    return operand == result || at_.block != 0 ||
           Root(Find(operand)).is_parameter || !IsLive(Find(operand));
  }

  // Where a .pdmodel writes a var again, it may only be reusing the name, as it
  // does for a loop's variables.
  void VisitRewrite(const OpDesc& op, Node& node) {
    const bool assigns = op.type() == "assign" && op.Input("X").size() == 1;
    if (op.type() == "increment" || (assigns && IsLocal(node.var))) {
      return Spread(node, nullptr);
    }
    if (assigns) {
      const Node* from = &Find(op.Input("X")[0]);
      while (from != &node && from->parent && from->link == Link::kSame) {
        from = from->parent;
      }
      if (from == &node) return;
    }
    Forget(node.var);
  }

  // `after` holds what has just been written over `before`.
  void Write(const std::string& before, const std::string& after,
             bool stops = false) {
    if (before == kEmptyVarName || after == kEmptyVarName) return;
    // A gradient could not pass from one step to the next, so unless the file
    // says otherwise, a parameter was written without one.
    if (Root(Find(before)).is_parameter || parameters_.contains(after)) {
      const VarDesc* var = Block().FindVarRecursive(after);
      if (stops || before == after || var == nullptr || !var->stop_gradient()) {
        Emit(StopOp(after));
      }
    }
    Spread(Rename(before, after), nullptr);
  }

  // The node of `after`, which is the same tensor as `before`.
  Node& Rename(const std::string& before, const std::string& after) {
    Node& node = Find(before);
    if (before == after || after == kEmptyVarName) return node;
    Forget(after);
    if (IsLive(node) || !IsLocal(before)) {
      return Attach(node, after, Link::kSame);
    }
    nodes_.erase(before);
    node.var = after;
    nodes_[after] = &node;
    return node;
  }

  // Brings all that is still needed up to date with `node`, except by `from`.
  void Spread(Node& node, const Node* from) {
    std::erase_if(node.children, [&](const Node* child) {
      return child != from &&
             (refused_.contains(child->var) || !IsLiveBelow(*child));
    });
    for (Node* child : node.children) {
      if (child == from) continue;
      Update(*child, child->link == Link::kPart ? ViewAgain(*child) : node.var,
             child->link);
      Spread(*child, &node);
    }
    if (node.parent == from || !IsLiveAbove(node)) return;
    Node& parent = *node.parent;
    if (node.link == Link::kPart) {
      Emit(RefusalOp(
          parent.var,
          absl::StrCat("'", parent.var, "' is written in place through '",
                       node.var, "', a ", PlainType(*node.view),
                       " of it, which is not supported; write `x[i] = y`")));
    } else {
      Update(parent, node.var, node.link);
    }
    Spread(parent, &node);
  }

  // A write gives its gradient only to the tensor that it was made through.
  void Update(const Node& node, const std::string& contents, Link link) {
    const bool is_same = link == Link::kSame && !node.is_parameter;
    Emit(UpdateOp(node.var, contents,
                  is_same            ? GradientTo::kNewValue
                  : node.is_detached ? GradientTo::kNowhere
                                     : GradientTo::kOldValue));
  }

  std::string ViewAgain(const Node& part) {
    std::string var = absl::StrCat(part.var, "@", emitted_);
    OpDesc op(part.view->type());
    for (auto [slot, vars] : part.view->inputs()) {
      if (slot == OperandSlot(*part.view)) vars[0] = part.parent->var;
      op.SetInput(slot, std::move(vars));
    }
    op.SetOutput(ResultSlot(*part.view), {var});
    for (const auto& [name, value] : part.view->attrs()) {
      op.SetAttr(name, value);
    }
    Emit(std::move(op));
    return var;
  }

  void Emit(OpDesc op) {
    if (++emitted_ > kMaxOps) {
      const std::string var = op.OutputArgumentNames()[0];
      if (!refused_.insert(var).second) return;
      op = RefusalOp(var, absl::StrCat("its writes in place update over ",
                                       kMaxOps, " views"));
    }
    insertions_.Before(at_.block, at_.op + 1, std::move(op));
  }

  bool IsLive(const Node& node) const {
    return node.is_parameter || uses_.IsReadAfter(node.var, number_);
  }
  bool IsLiveBelow(const Node& node) const {
    return IsLive(node) ||
           absl::c_any_of(node.children, [&](const Node* child) {
             return IsLiveBelow(*child);
           });
  }
  bool IsLiveAbove(const Node& node) const {
    const auto is_live_sibling = [&](const Node* other) {
      return other != &node && IsLiveBelow(*other);
    };
    return node.parent != nullptr &&
           (IsLive(*node.parent) || IsLiveAbove(*node.parent) ||
            absl::c_any_of(node.parent->children, is_live_sibling));
  }

  const BlockDesc& Block() const { return program_.block(at_.block); }
  bool IsLocal(const std::string& var) const {
    return at_.block == 0 || Block().FindVar(var) != nullptr;
  }

  static const Node& Root(const Node& node) {
    return node.parent == nullptr ? node : Root(*node.parent);
  }

  Node& Find(const std::string& var) {
    Node*& node = nodes_[var];
    if (node == nullptr) {
      node = &storage_.emplace_back(Node{.var = var});
      node->is_parameter = node->is_detached = parameters_.contains(var);
    }
    return *node;
  }

  Node& Attach(Node& parent, const std::string& var, Link link) {
    Forget(var);
    Node& node = Find(var);
    if (parent.depth == kMaxDepth || &node == &parent) return node;
    node.parent = &parent;
    node.link = link;
    node.depth = parent.depth + 1;
    node.is_detached = parent.is_detached;
    node.is_in_part = parent.is_in_part || link == Link::kPart;
    parent.children.push_back(&node);
    return node;
  }

  // The name now stands for other memory.
  void Forget(std::string var) {
    const auto entry = nodes_.extract(var);
    if (entry.empty()) return;
    Node& node = *entry.mapped();
    if (node.parent != nullptr) std::erase(node.parent->children, &node);
    for (Node* child : std::exchange(node.children, {})) {
      child->parent = nullptr;
    }
  }

  ProgramDesc& program_;
  const VarUses uses_;
  absl::flat_hash_set<std::string> parameters_;
  int64_t number_ = 0;  // As VarUses counts.
  Position at_;
  std::deque<Node> storage_;
  absl::flat_hash_map<std::string, Node*> nodes_;
  Insertions insertions_;
  int64_t emitted_ = 0;
  absl::flat_hash_set<std::string> refused_;
  std::set<std::string> statistics_;
};

}  // namespace

std::set<std::string> SpellOutWrites(const Model& model, ProgramDesc& program) {
  RepeatHoistedDetaches(program);
  return Memory(model, program).Run();
}

std::set<std::string> WrittenParameters(const Model& model,
                                        const ProgramDesc& program) {
  absl::flat_hash_set<std::string_view> parameters;
  for (const ModelTensor& parameter : model.parameters) {
    parameters.insert(parameter.var);
  }
  std::set<std::string> written;
  for (int32_t index = 0; index < program.num_blocks(); ++index) {
    for (const OpDesc& op : program.block(index).ops()) {
      if (op.type() != kUpdateOp) continue;
      for (const std::string& var : op.Output("Out")) {
        if (parameters.contains(var)) written.insert(var);
      }
    }
  }
  return written;
}

}  // namespace regatta::ops::lowering
