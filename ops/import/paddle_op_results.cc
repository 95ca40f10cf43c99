// How a PaddleOp's results reach its output vars.

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "framework/base/data_type.h"
#include "framework/base/half.h"
#include "framework/op_desc.h"
#include "framework/paddle_types.h"
#include "framework/var_desc.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"
#include "ops/import/walker.h"

namespace regatta::ops::lowering {

void PaddleOp::Set(Value value, size_t output) {
  const absl::Span<const std::string> vars = arguments_.OutputVars(output);
  if (widened_from_ && value.dtype() == DataType::kFloat32 && !vars.empty()) {
    const VarDesc* var = walker_.Declaration(vars[0]);
    const bool stays_wide =
        var != nullptr && var->dtype() == PaddleDataType::kFloat32;
    if (!stays_wide) value = Cast(value, *widened_from_);
  }
  SetList({value}, output);
}

void PaddleOp::SetList(const Values& values, size_t output) {
  const absl::Span<const std::string> vars = arguments_.OutputVars(output);
  if (vars.empty()) return;
  if (form_.is_pir || walker_.IsArray(vars[0])) {
    results_.emplace_back(vars[0], values);
  } else if (vars.size() == values.size()) {
    for (size_t i = 0; i < vars.size(); ++i) {
      results_.emplace_back(vars[i], Values{values[i]});
    }
  } else {
    builder().Fail(absl::StrCat("it gives ", values.size(), " tensors, but '",
                                form_.output_slots[output], "' names ",
                                vars.size()));
  }
}

void PaddleOp::SetVar(std::string_view var, Values values) {
  results_.emplace_back(var, std::move(values));
}

bool PaddleOp::Needs(size_t output) const {
  return absl::c_any_of(
      arguments_.OutputVars(output),
      [&](const std::string& var) { return walker_.IsRead(var); });
}

DataType PaddleOp::DeclaredType(DataType fallback) const {
  const VarDesc* var = walker_.Declaration(name());
  if (var == nullptr) return fallback;
  const DataType dtype = FromPaddleDataType(var->dtype()).value_or(fallback);
  return HasArithmetic(dtype) ? dtype : fallback;
}

std::string_view PaddleOp::name() const {
  const absl::Span<const std::string> vars = arguments_.OutputVars(0);
  return vars.empty() ? std::string_view() : vars[0];
}

void PaddleOp::Lower() {
  form_.lower(*this);
  if (!ok()) return;
  if (const absl::Status status = arguments_.CheckAllRead(); !status.ok()) {
    builder().Fail(status);
    return;
  }
  // No var keeps an old value because the lowering left an output out.
  for (const OpDesc::Slot& slot : desc_.outputs()) {
    for (const std::string& var : slot.vars) walker_.Unbind(var);
  }
  for (auto& [var, values] : results_) {
    walker_.BindResult(desc_, var, std::move(values));
  }
}

}  // namespace regatta::ops::lowering
