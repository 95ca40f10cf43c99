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
  kPerhaps,  // It is the same tensor only after one side of a branch.
};

using Numbers = std::vector<int64_t>;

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

Numbers ListOf(const OpDesc& op, std::string_view name) {
  return op.Attr<Numbers>(name).value_or(Numbers());
}

// Whether the view is one run of its operand's elements, as x[1, 2:4] is.
bool IsOneRun(const OpDesc& view) {
  if (PlainType(view) != "slice") return false;
  const Numbers axes = ListOf(view, "axes");
  const Numbers dropped = ListOf(view, "decrease_axis");
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    if (axes[i] != i || (i > 0 && !absl::c_linear_search(dropped, i - 1))) {
      return false;
    }
  }
  return true;
}

// Whether a reshape joins no axes, so that it never needs a copy.
bool OnlySplitsAxes(const VarDesc* operand, const VarDesc* result) {
  if (operand == nullptr || result == nullptr) return false;
  const auto strides = [](const Numbers& shape) {
    std::set<double> found = {1};
    double stride = 1;
    for (size_t i = shape.size(); i > 0 && shape[i - 1] > 0; --i) {
      found.insert(stride *= static_cast<double>(shape[i - 1]));
    }
    return found;
  };
  const Numbers& shape = operand->shape();
  if (shape.empty() || std::any_of(shape.begin() + 1, shape.end(),
                                   [](int64_t size) { return size <= 0; })) {
    return false;
  }
  return std::ranges::includes(
      strides(result->shape()),
      strides(Numbers(shape.begin() + 1, shape.end())));
}

// The slice that gives one of an unbind's results.
OpDesc ItemOf(const OpDesc& unbind, int64_t index) {
  const Numbers axes = {unbind.Attr<int64_t>("axis").value_or(0)};
  OpDesc slice("slice");
  slice.SetInput("Input", {unbind.Input(OperandSlot(unbind))[0]});
  slice.SetAttr("axes", axes);
  slice.SetAttr("decrease_axis", axes);
  slice.SetAttr("starts", Numbers{index});
  slice.SetAttr("ends", Numbers{index + 1});
  return slice;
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
  bool is_strided = false;  // Its elements may not lie in their order.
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

  // The outer var, if any, that a result is after each side of a branch.
  using Sources = std::pair<std::string, std::string>;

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

  void VisitControl(const OpDesc& op) {
    const Position at = at_;
    const std::vector<std::string>& results = op.Output(kPirResults);
    const std::vector<Sources> sources = SourcesOf(op);
    const std::vector<int32_t> blocks = op.SubBlocks();
    if (op.type() == "pd_op.while") {
      const auto& arguments = program_.block(blocks[0]).arguments();
      for (size_t i = 0; i < results.size(); ++i) {
        if (sources[i].first.empty()) continue;
        Attach(Find(sources[i].first), arguments[i], Link::kSame);
      }
    }
    for (const int32_t block : blocks) VisitBlock(block);
    at_ = at;
    for (size_t i = 0; i < results.size(); ++i) Join(sources[i], results[i]);
  }

  // A branch's result is what a side yields, and a loop's is its operand if the
  // body only writes that in place.
  std::vector<Sources> SourcesOf(const OpDesc& op) const {
    std::vector<Sources> sources(op.Output(kPirResults).size());
    const std::vector<int32_t> blocks = op.SubBlocks();
    if (op.type() == "pd_op.while" && !blocks.empty()) {
      const std::vector<std::string>& operands = op.Input(kPirOperands);
      const BlockDesc& body = program_.block(blocks[0]);
      const std::vector<std::string> yields = Yields(body);
      const size_t count = std::min(sources.size(), body.arguments().size());
      for (size_t i = 0; i < count; ++i) {
        if (i + 1 < std::min(yields.size(), operands.size()) &&
            yields[i + 1] == body.arguments()[i]) {
          sources[i] = {operands[i + 1], operands[i + 1]};
        }
      }
    } else if (op.type() == "pd_op.if" && blocks.size() == 2) {
      const auto outer_yields = [&](const BlockDesc& block) {
        std::vector<std::string> vars = Yields(block);
        vars.resize(sources.size());
        for (std::string& var : vars) {
          if (block.FindVar(var) != nullptr) var.clear();
        }
        return vars;
      };
      const auto first = outer_yields(program_.block(blocks[0]));
      const auto second = outer_yields(program_.block(blocks[1]));
      for (size_t i = 0; i < sources.size(); ++i) {
        sources[i] = {first[i], second[i]};
      }
    }
    return sources;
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
    const auto note = [&](const std::string& before, const std::string& after) {
      std::string first = first_name(before);
      first_names[after] = std::move(first);
    };
    for (const OpDesc& op : block.ops()) {
      const std::vector<std::string>& results = op.Output(kPirResults);
      if (const std::string* var = Overwritten(op)) note(*var, results[0]);
      if (op.SubBlocks().empty()) continue;
      const std::vector<Sources> sources = SourcesOf(op);
      for (size_t i = 0; i < results.size(); ++i) {
        const auto& [first, second] = sources[i];
        if (!first.empty() && first == second) note(first, results[i]);
      }
    }
    for (std::string& var : vars) var = first_name(var);
    return vars;
  }

  void Join(const Sources& sources, const std::string& result) {
    if (sources.first == sources.second) {
      if (!sources.first.empty()) Rename(sources.first, result);
      return;
    }
    for (const std::string& var : {sources.first, sources.second}) {
      if (var.empty()) continue;
      Node& source = Find(var);
      if (!IsLiveBelow(source) && !IsLiveAbove(source)) continue;
      Node& node = Attach(source, result, Link::kPerhaps);
      node.is_detached = node.is_strided = false;
      return;
    }
  }

  // Each side of a .pdmodel's branch assigns what it yields to an outer var,
  // and select_input picks one of those.
  void NoteYield(const std::string& operand, const std::string& result) {
    const Node* node = &Find(operand);
    while (node->parent && node->link == Link::kSame) node = node->parent;
    yields_[result] = IsLocal(node->var) ? "" : node->var;
  }

  void VisitOp(OpDesc& op) {
    const std::vector<Statistic> statistics = NameStatistics(op);
    if (!statistics.empty()) return VisitStatistics(op, statistics);
    const std::vector<std::string>& operands = op.Input(OperandSlot(op));
    const std::vector<std::string>& results = op.Output(ResultSlot(op));
    if (op.type() == "pd_op.full_int_array" && !results.empty()) {
      constants_[results[0]] = ListOf(op, "value");
    }
    if (!operands.empty() && !results.empty()) {
      const std::string& operand = operands[0];
      const std::string& result = results[0];
      if (op.type() == "assign" && !IsLocal(result)) NoteYield(operand, result);
      if (op.type() == "select_input" && operands.size() == 2 &&
          !nodes_.contains(result) && !parameters_.contains(result)) {
        Sources sources;
        sources.first = yields_[operand];
        sources.second = yields_[operands[1]];
        return Join(sources, result);
      }
      if (op.type() == "pd_op.unbind") unbinds_[result] = &op;
      if (op.type() == "unbind") return VisitItems(op, results);
      if (op.type() == "builtin.split" && unbinds_.contains(operand)) {
        return VisitItems(*unbinds_[operand], results);
      }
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
    if (link == Link::kReshape && source.is_strided &&
        !OnlySplitsAxes(Block().FindVarRecursive(operand),
                        Block().FindVarRecursive(result))) {
      return;
    }
    Node& node = Attach(source, result, link);
    node.view = &op;
    node.is_detached |= PlainType(op) == "share_data";
    node.is_strided |= link == Link::kPart && !IsOneRun(op);
  }

  void VisitItems(const OpDesc& unbind, const std::vector<std::string>& items) {
    for (int64_t i = 0; i < std::ssize(items); ++i) {
      if (items[i] == kEmptyVarName) continue;
      const OpDesc& slice = items_.emplace_back(ItemOf(unbind, i));
      VisitView(slice, Link::kPart, slice.Input("Input")[0], items[i]);
    }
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
    if (node.link != Link::kPart) {
      Update(parent, node.var, node.link);
    } else if (const std::optional<std::string> whole = PutBack(node)) {
      Update(parent, *whole, node.link);
    } else {
      Emit(RefusalOp(
          parent.var,
          absl::StrCat("'", parent.var, "' is written in place through '",
                       node.var, "', a ", PlainType(*node.view),
                       " of it, which is not supported; write `x[i] = y`")));
    }
    Spread(parent, &node);
  }

  // A write gives its gradient only to the tensor that it was made through.
  void Update(const Node& node, const std::string& contents, Link link) {
    if (link == Link::kPerhaps) {
      return Emit(RefusalOp(
          node.var,
          absl::StrCat("'", contents, "' is written in place, and is '",
                       node.var,
                       "' after only one side of an `if`, which is not "
                       "supported; clone() it on that side")));
    }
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

  // A slice's starts or ends, if the file fixes them.
  std::optional<Numbers> Bounds(const OpDesc& slice, std::string_view name,
                                size_t position) const {
    const std::vector<std::string> operands = slice.InputArgumentNames();
    if (operands.size() == 1) return ListOf(slice, name);
    if (position >= operands.size()) return std::nullopt;
    const auto found = constants_.find(operands[position]);
    if (found == constants_.end()) return std::nullopt;
    return found->second;
  }

  // A new var with the parent's elements, and the part's own in their places.
  std::optional<std::string> PutBack(const Node& part) {
    const OpDesc& view = *part.view;
    OpDesc op;
    if (PlainType(view).starts_with("transpose")) {
      const Numbers perm = ListOf(view, view.HasAttr("perm") ? "perm" : "axis");
      const int64_t rank = std::ssize(perm);
      Numbers inverse(rank);
      for (int64_t i = 0; i < rank; ++i) {
        if (perm[i] < -rank || perm[i] >= rank) return std::nullopt;
        inverse[(perm[i] + rank) % rank] = i;
      }
      op.set_type("transpose2");
      op.SetInput("X", {part.var});
      op.SetAttr("axis", inverse);
    } else {
      const std::optional<Numbers> starts = Bounds(view, "starts", 1);
      const std::optional<Numbers> ends = Bounds(view, "ends", 2);
      if (PlainType(view) != "slice" || !starts || !ends) return std::nullopt;
      op.set_type("set_value");
      op.SetInput("Input", {part.parent->var});
      op.SetInput("ValueTensor", {part.var});
      op.SetAttr("axes", ListOf(view, "axes"));
      op.SetAttr("decrease_axes", ListOf(view, "decrease_axis"));
      op.SetAttr("starts", *starts);
      op.SetAttr("ends", *ends);
    }
    std::string var = absl::StrCat(part.parent->var, "@", emitted_);
    op.SetOutput("Out", {var});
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
    const Node* root = &node;
    while (root->parent != nullptr) root = root->parent;
    return *root;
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
    node.is_strided = parent.is_strided;
    parent.children.push_back(&node);
    return node;
  }

  // The name now stands for other memory.
  void Forget(const std::string& var) {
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
  absl::flat_hash_map<std::string, Numbers> constants_;
  absl::flat_hash_map<std::string, const OpDesc*> unbinds_;  // By their lists.
  std::deque<OpDesc> items_;
  absl::flat_hash_map<std::string, std::string> yields_;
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
