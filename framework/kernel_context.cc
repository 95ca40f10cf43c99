#include "framework/kernel_context.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

bool Reads(const OpDesc& op, const std::string& var) {
  return std::ranges::any_of(op.inputs(), [&](const OpDesc::Slot& slot) {
    return std::ranges::find(slot.vars, var) != slot.vars.end();
  });
}

}  // namespace

absl::StatusOr<Tensor> KernelContext::Input(std::string_view slot) const {
  REGATTA_ASSIGN_OR_RETURN(std::vector<Tensor> tensors, Inputs(slot));
  if (tensors.size() != 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "input '", slot, "' holds ", tensors.size(), " vars, not one"));
  }
  return std::move(tensors[0]);
}

absl::StatusOr<std::vector<Tensor>> KernelContext::Inputs(
    std::string_view slot) const {
  std::vector<Tensor> tensors;
  for (const std::string& var : op_.Input(slot)) {
    const Tensor* tensor = scope_.Find(var);
    if (tensor == nullptr) {
      return absl::NotFoundError(
          absl::StrCat("var '", var, "' of input '", slot, "' has no value"));
    }
    tensors.push_back(*tensor);
  }
  return tensors;
}

absl::StatusOr<Tensor> KernelContext::Output(std::string_view slot,
                                             const TensorType& type,
                                             size_t position) const {
  const std::vector<std::string>& vars = op_.Output(slot);
  if (position >= vars.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("output '", slot, "' has no var at position ", position));
  }
  REGATTA_RETURN_IF_ERROR(CheckShape(type.shape));
  const std::string& var = vars[position];
  // A kernel need not be safe in place, so an input's buffer is never reused.
  const Tensor* ready = scope_.FindLocal(var);
  if (ready != nullptr && ready->type() == type && !Reads(op_, var)) {
    return *ready;
  }
  return *scope_.Set(var, Tensor(type));
}

}  // namespace regatta
