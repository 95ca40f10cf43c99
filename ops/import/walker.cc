#include "ops/import/walker.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "framework/base/shape.h"
#include "framework/op_desc.h"
#include "framework/paddle_types.h"
#include "framework/pir_names.h"
#include "framework/var_desc.h"
#include "ir/core/function.h"
#include "ir/graph.h"
#include "ir/graph_traversal.h"
#include "ir/node.h"
#include "ops/import/custom_ops.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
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

// Paddle itself declares some results of these ops wrongly (a matmul's, where
// its batch dimensions broadcast), and then all that follows from them.
bool IsMisdeclared(std::string_view op_type) {
  return op_type == "pd_op.matmul" || op_type == "matmul_v2" ||
         op_type == "matmul" || op_type == "expand";
}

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

Walker::Walker(const ir::Graph& program, ir::Function& function)
    : program_(program), function_(function), builder_(function) {}

void Walker::LowerBlock(int32_t index, absl::Span<const std::string> wanted) {
  const absl::StatusOr<const ir::Graph*> block = program_.GetSubGraph(index);
  const absl::StatusOr<std::vector<ir::Node*>> ops =
      block.ok() ? NeededOps(**block, wanted) : block.status();
  if (!ops.ok()) {
    builder_.Fail(ops.status());
    return;
  }
  const int32_t outer = std::exchange(block_index_, index);
  NoteRewrittenVars();
  read_.insert(wanted.begin(), wanted.end());
  for (const ir::Node* op : *ops) {
    for (const ir::Node* var : op->inputs()) {
      if (!var->IsCtrlVar()) read_.insert(var->name());
    }
  }
  for (const ir::Node* op : *ops) {
    if (builder_.ok()) LowerOp(*op->op());
  }
  builder_.SetOrigin(nullptr);
  block_index_ = outer;
}

void Walker::NoteRewrittenVars() {
  absl::flat_hash_set<const VarDesc*> written;
  for (const OpDesc& op : program_.program().block(block_index_).ops()) {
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
  origin->op_type = WithoutDialect(op.type());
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

void Walker::BindResult(const OpDesc& op, std::string_view var, Values values) {
  const VarDesc* declared = Declaration(var);
  if (declared != nullptr && declared->type() == VarType::kLodTensor &&
      values.size() == 1) {
    if (!rewritten_.contains(declared))
      values[0] = Conform(op, *declared, values[0]);
    const ir::ValueId id = values[0].id();
    if (!builder_.IsKnown(id) && !declared->persistable()) {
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
    if (value.rank() == 0 && Agrees(declared.shape(), {1})) {
      return AtLeastVector(value);
    }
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
