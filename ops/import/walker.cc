#include "ops/import/walker.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "framework/base/shape.h"
#include "framework/op_desc.h"
#include "framework/paddle_types.h"
#include "framework/pir_names.h"
#include "framework/program_limits.h"
#include "framework/var_desc.h"
#include "ir/core/function.h"
#include "ir/graph.h"
#include "ir/graph_traversal.h"
#include "ir/node.h"
#include "ops/import/custom_ops.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/program_edits.h"
#include "ops/import/recompute_marks.h"
#include "ops/import/selected_rows.h"
#include "ops/import/training_mode.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {
namespace {

// Old programs hold what Paddle worked out from a size of -1, such as -3 or 0.
bool Agrees(const std::vector<int64_t>& declared, const Shape& shape) {
  if (declared.size() != shape.size()) return false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (declared[axis] > 0 && declared[axis] != shape[axis]) return false;
  }
  return true;
}

// Its rank depends on which of the sizes that the file leaves open are 1.
bool IsSqueeze(std::string_view op_type) {
  return WithoutDialect(op_type).starts_with("squeeze");
}

// Paddle itself declares some results of these ops wrongly (a matmul's, where
// its batch dimensions broadcast; an interpolation's, where a scale times a
// size is all but whole), and then all that follows from them.
bool IsMisdeclared(std::string_view op_type) {
  return op_type == "pd_op.matmul" || op_type == "matmul_v2" ||
         op_type == "matmul" || op_type == "expand" ||
         absl::StrContains(op_type, "_interp") || IsSqueeze(op_type);
}

constexpr int64_t kMaxLoweredOps = 2 * kMaxOps;

// The ops that wait for a later segment.
class Postponed {
 public:
  // Whether `op` must come after one of them.
  bool Precede(const ir::Node& op) const {
    return !ops.empty() &&
           (AnyIn(op.inputs(), written_) || AnyIn(op.outputs(), written_) ||
            AnyIn(op.outputs(), read_));
  }

  void Add(ir::Node* op) {
    ops.push_back(op);
    for (const ir::Node* var : op->inputs()) read_.insert(var->name());
    for (const ir::Node* var : op->outputs()) written_.insert(var->name());
  }

  std::vector<ir::Node*> ops;

 private:
  using Names = absl::flat_hash_set<std::string_view>;

  static bool AnyIn(absl::Span<ir::Node* const> vars, const Names& names) {
    return absl::c_any_of(vars, [&](const ir::Node* var) {
      return !var->IsCtrlVar() && names.contains(var->name());
    });
  }

  Names read_;
  Names written_;
};

}  // namespace

absl::StatusOr<std::vector<ir::Node*>> NeededOps(
    const ir::Graph& block, absl::Span<const std::string> wanted) {
  std::vector<const ir::Node*> vars = ir::FindLastVersions(block, wanted);
  std::erase(vars, nullptr);
  return ir::OpsNeededFor(block, vars);
}

absl::Status NoValueError(std::string_view var) {
  return absl::InvalidArgumentError(absl::StrCat(
      "var '", var,
      "' has no value: it is not an input, a weight or a supported result of "
      "an earlier op"));
}

Walker::Walker(const ir::Graph& program, ir::Function& function,
               TrainingMode* training)
    : program_(program),
      function_(function),
      training_(training),
      shared_builder_(
          std::make_shared<ValueBuilder>(function, training != nullptr)),
      journal_(std::make_shared<Journal>()) {
  if (training == nullptr) return;
  step_ = [this] {
    if (training_->step == ir::kNoValue) {
      training_->step = function_.AddValue({DataType::kInt64, {}});
    }
    return Value(builder_, training_->step);
  };
}

Walker::Walker(Walker& outer, ir::Function* region)
    : program_(outer.program_),
      function_(region != nullptr ? *region : outer.function_),
      training_(outer.training_),
      step_(region != nullptr ? nullptr : outer.step_),
      shared_builder_(region != nullptr ? std::make_shared<ValueBuilder>(
                                              *region, training_ != nullptr)
                                        : outer.shared_builder_),
      journal_(outer.journal_),
      in_region_(outer.in_region_ || region != nullptr),
      origin_(outer.origin_) {}

void Walker::Begin(absl::Span<ir::Node* const> ops,
                   absl::Span<const std::string> wanted) {
  NoteRewrittenVars();
  read_.insert(wanted.begin(), wanted.end());
  for (const ir::Node* op : ops) {
    for (const ir::Node* var : op->inputs()) {
      if (!var->IsCtrlVar()) read_.insert(var->name());
    }
  }
}

std::vector<ir::Node*> Walker::LowerSegment(
    absl::Span<ir::Node* const> ops, absl::Span<const std::string> wanted) {
  Begin(ops, wanted);
  Postponed postponed;
  std::vector<std::optional<int64_t>> calls(function_.ops.size());
  for (ir::Node* op : ops) {
    if (!builder_.ok()) break;
    if (postponed.Precede(*op)) {
      postponed.Add(op);
      continue;
    }
    LowerNode(*op);
    calls.resize(function_.ops.size(), RecomputeCallOf(*op->op()));
    if (journal_->StopWaiting()) {
      builder_.ClearError();
      postponed.Add(op);
    }
  }
  builder_.SetOrigin(nullptr);
  if (training_ != nullptr && builder_.ok()) {
    std::vector<ir::ValueId> results;
    for (const std::string& var : wanted) {
      const Values* values = Find(var);
      if (values == nullptr) continue;
      for (const Value value : *values) results.push_back(value.id());
    }
    MarkRecomputed(calls, results, function_);
  }
  return std::move(postponed.ops);
}

void Walker::LowerBlock(int32_t index, absl::Span<const std::string> wanted) {
  const absl::StatusOr<const ir::Graph*> block = program_.GetSubGraph(index);
  const absl::StatusOr<std::vector<ir::Node*>> ops =
      block.ok() ? NeededOps(**block, wanted) : block.status();
  if (!ops.ok()) {
    builder_.Fail(ops.status());
    return;
  }
  block_index_ = index;
  Begin(*ops, wanted);
  const std::shared_ptr<const ir::Origin> outer = origin_;
  journal_->Enter(index);
  for (const ir::Node* op : *ops) {
    if (builder_.ok()) LowerNode(*op);
  }
  journal_->Leave();
  builder_.SetOrigin(outer);
}

void Walker::LowerNode(const ir::Node& node) {
  if (journal_->CountOp() > kMaxLoweredOps) {
    builder_.Fail(absl::UnimplementedError(
        absl::StrCat("with its loops unrolled, the program has over ",
                     kMaxLoweredOps, " ops")));
    return;
  }
  journal_->Enter(node.id());
  if (node.op()->type() == kUpdateOp) {
    LowerUpdate(*this, *node.op());
  } else {
    LowerOp(*node.op());
  }
  if (block_index_ == 0 && builder_.ok()) journal_->Forget();
  journal_->Leave();
}

Tensor Walker::Demand(Value value, std::string_view label) {
  if (std::optional<Tensor> sizes =
          builder_.selected().Capacities(value.id())) {
    return *std::move(sizes);
  }
  return in_region_ ? builder_.DemandConstant(value.id(), label)
                    : journal_->Demand(value, label);
}

const Values* Walker::Recall(std::string_view label) const {
  return in_region_ ? nullptr : journal_->Recall(label);
}

void Walker::Keep(std::string_view label, Values values) {
  if (!in_region_ && builder_.ok()) journal_->Keep(label, std::move(values));
}

Values Walker::Once(std::string_view label, absl::FunctionRef<Values()> emit) {
  if (const Values* earlier = Recall(label)) return *earlier;
  Values values = emit();
  Keep(label, values);
  return values;
}

void Walker::NoteRewrittenVars() {
  absl::flat_hash_set<const VarDesc*> written;
  for (const OpDesc& op : program_.program().block(block_index_).ops()) {
    if (op.type() == kUpdateOp) continue;
    for (const OpDesc::Slot& slot : op.outputs()) {
      for (const std::string& name : slot.vars) {
        const VarDesc* var = Declaration(name);
        if (!written.insert(var).second) rewritten_.insert(var);
      }
    }
  }
}

void Walker::LowerOp(const OpDesc& op) {
  auto origin = std::make_shared<ir::Origin>();
  origin_ = origin;
  origin->op_type = WithoutDialect(op.type());
  builder_.selected().BeginOp(origin->op_type);
  if (const Form* form = FindForm(op.type())) {
    PaddleOp view(*this, op, *form);
    origin->name = view.name();
    builder_.SetOrigin(std::move(origin));
    view.Lower();
    return;
  }
  const std::vector<std::string> outputs = op.OutputArgumentNames();
  if (!outputs.empty()) origin->name = outputs[0];
  builder_.SetOrigin(std::move(origin));
  if (IsCustomOp(op.type())) {
    LowerCustomOp(*this, op);
  } else {
    builder_.Fail(absl::UnimplementedError("the op is not supported"));
  }
}

void Walker::Bind(std::string_view var, Values values) {
  vars_.insert_or_assign(var, std::move(values));
}

void Walker::Unbind(std::string_view var) { vars_.erase(var); }

const Values* Walker::Find(std::string_view var) const {
  const auto found = vars_.find(var);
  return found == vars_.end() ? nullptr : &found->second;
}

const VarDesc* Walker::Declaration(std::string_view var) const {
  return program_.program().block(block_index_).FindVarRecursive(var);
}

bool Walker::IsArray(std::string_view var) const {
  const VarDesc* declared = Declaration(var);
  return declared != nullptr && declared->type() == VarType::kLodTensorArray;
}

void Walker::BindResult(const OpDesc& op, std::string_view var, Values values) {
  const VarDesc* declared = Declaration(var);
  if (training_ != nullptr && op.SubBlocks().empty() &&
      !op.type().starts_with("builtin.")) {
    for (Value& value : values) {
      value = {builder_, builder_.selected().EndOp(value.id())};
    }
  }
  if (declared != nullptr && declared->type() == VarType::kLodTensor &&
      values.size() == 1) {
    if (!rewritten_.contains(declared) && op.SubBlocks().empty()) {
      values[0] = Conform(op, *declared, values[0]);
    }
    const ir::ValueId id = values[0].id();
    if (block_index_ == 0 && !builder_.IsKnown(id) &&
        !declared->persistable()) {
      function_.activations.push_back({std::string(var), id});
    }
  }
  Bind(var, std::move(values));
}

Value Walker::Conform(const OpDesc& op, const VarDesc& declared, Value value) {
  if (op.Output(kPirResults).empty()) {
    // Paddle never worked out this shape, or the var is a scalar.
    if (declared.shape().empty()) return value;
    // Before 2.5, Paddle had vectors of one element in place of scalars.
    if (value.rank() == 0 && Agrees(declared.shape(), {1}) &&
        (declared.shape()[0] == 1 ||
         (trust_declarations_ && !IsSqueeze(op.type())))) {
      return AtLeastVector(value);
    }
  }
  // A sub-block declares the shapes of its first run, and the stand-in for a
  // var that only a loop defines is a scalar declared as what will replace it.
  if (block_index_ != 0 ||
      (value.rank() == 0 && builder_.IsKnown(value.id()))) {
    return value;
  }
  if (!trust_declarations_ || Agrees(declared.shape(), value.shape()))
    return value;
  if (IsMisdeclared(op.type())) {
    trust_declarations_ = false;
  } else {
    builder_.Fail(absl::StrCat("with these input shapes '", declared.name(),
                               "' has the shape ", ShapeToString(value.shape()),
                               ", but the program declares ",
                               ShapeToString(declared.shape())));
  }
  return value;
}

}  // namespace regatta::ops::lowering
