#include "ops/import/program_edits.h"

#include <algorithm>
#include <deque>

#include "absl/status/status.h"
#include "absl/strings/strip.h"
#include "framework/block_desc.h"
#include "framework/paddle_types.h"
#include "ops/import/lowering.h"
#include "ops/import/selected_rows.h"
#include "ops/import/value.h"
#include "ops/import/walker.h"

namespace regatta::ops::lowering {
namespace {

Value Updated(Value old, Value contents, GradientTo gradient) {
  if (contents.id() == old.id() && gradient != GradientTo::kNowhere) return old;
  if (contents.shape() != old.shape()) {
    contents = Reshape(contents, old.shape());
  }
  if (contents.dtype() != old.dtype()) contents = Cast(contents, old.dtype());
  if (gradient == GradientTo::kNewValue) return contents;
  return gradient == GradientTo::kOldValue && IsFloat(old.dtype())
             ? WithGradientOf(contents, [&] { return old; })
             : StopGradient(contents);
}

}  // namespace

OpDesc UpdateOp(const std::string& var, const std::string& contents,
                GradientTo gradient) {
  OpDesc op{std::string(kUpdateOp)};
  op.SetInput("Old", {var});
  op.SetInput("X", {contents});
  op.SetOutput("Out", {var});
  op.SetAttr("gradient", static_cast<int64_t>(gradient));
  return op;
}

OpDesc StopOp(const std::string& var) {
  return UpdateOp(var, var, GradientTo::kNowhere);
}

OpDesc RefusalOp(const std::string& var, const std::string& message) {
  OpDesc op = StopOp(var);
  op.SetAttr("refusal", message);
  return op;
}

// What it emits has the origin of the op before it.
void LowerUpdate(Walker& walker, const OpDesc& op) {
  ValueBuilder& builder = walker.builder();
  const std::vector<std::string> vars = op.InputArgumentNames();
  if (op.HasAttr("refusal") || vars.size() != 2) {
    builder.SetOrigin(nullptr);
    builder.Fail(absl::UnimplementedError(
        op.Attr<std::string>("refusal").value_or("an update is malformed")));
    return;
  }
  const Values* old = walker.Find(vars[0]);
  const Values* contents = walker.Find(vars[1]);
  // A branch that has not run leaves its vars without values.
  if (old == nullptr || contents == nullptr ||
      old->size() != contents->size()) {
    return;
  }
  const auto gradient =
      static_cast<GradientTo>(op.Attr<int64_t>("gradient").value_or(0));
  builder.selected().BeginOp("share_data");
  Values values;
  for (size_t i = 0; i < old->size(); ++i) {
    values.push_back(Updated((*old)[i], (*contents)[i], gradient));
  }
  walker.Bind(vars[0], std::move(values));
}

std::string_view PlainType(const OpDesc& op) {
  return absl::StripSuffix(WithoutDialect(op.type()), "_");
}

bool HoldsFloats(const VarDesc& var) {
  if (var.type() == VarType::kTuple) {
    return std::ranges::any_of(var.elements(), HoldsFloats);
  }
  return IsFloat(FromPaddleDataType(var.dtype()).value_or(DataType::kBool));
}

void Insertions::Apply(ProgramDesc& program) && {
  for (auto& [index, added] : ops_) {
    BlockDesc& block = *program.mutable_block(index);
    std::deque<OpDesc> own;
    for (size_t i = 0; i < block.ops().size(); ++i) {
      own.push_back(std::move(*block.mutable_op(i)));
    }
    block.ClearOps();
    for (size_t i = 0; i <= own.size(); ++i) {
      if (const auto found = added.find(i); found != added.end()) {
        for (OpDesc& op : found->second) block.AppendOp(std::move(op));
      }
      if (i < own.size()) block.AppendOp(std::move(own[i]));
    }
  }
}

}  // namespace regatta::ops::lowering
