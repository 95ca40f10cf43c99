#include "ops/passes/verify.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "framework/base/status_macros.h"
#include "ops/defs/registry.h"

namespace regatta::ops {
namespace {

std::string TypesToString(Types types) {
  return absl::StrJoin(types, ", ",
                       [](std::string* out, const TensorType& type) {
                         out->append(type.ToString());
                       });
}

class Verifier {
 public:
  explicit Verifier(const ir::Function& function)
      : function_(function), defined_(function.values.size()) {}

  absl::Status Run() {
    REGATTA_RETURN_IF_ERROR(CheckAll(function_.inputs, &Verifier::Define));
    REGATTA_RETURN_IF_ERROR(CheckAll(function_.parameters, &Verifier::Define));
    for (const ir::Op& op : function_.ops) {
      if (const absl::Status status = CheckOp(op); !status.ok()) {
        return Annotate(status, ir::DescribeOp(op));
      }
    }
    REGATTA_RETURN_IF_ERROR(CheckAll(function_.outputs, &Verifier::Read));
    return CheckAll(function_.activations, &Verifier::Read);
  }

 private:
  bool Exists(ir::ValueId value) const {
    return value >= 0 && value < std::ssize(defined_);
  }

  absl::Status Define(ir::ValueId value) {
    if (!Exists(value) || defined_[value]) {
      return absl::InternalError(absl::StrCat(
          "%", value, Exists(value) ? " is defined twice" : " has no type"));
    }
    defined_[value] = true;
    return CheckShape(function_.TypeOf(value).shape);
  }

  absl::Status Read(ir::ValueId value) {
    if (Exists(value) && defined_[value]) return absl::OkStatus();
    return absl::InternalError(
        absl::StrCat("%", value, " is used before it is defined"));
  }

  absl::Status CheckAll(absl::Span<const ir::Binding> bindings,
                        absl::Status (Verifier::*check)(ir::ValueId)) {
    for (const auto& [name, value] : bindings) {
      if (const absl::Status status = (this->*check)(value); !status.ok()) {
        return Annotate(status, absl::StrCat("'", name, "'"));
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckOp(const ir::Op& op) {
    for (ir::ValueId input : op.inputs) REGATTA_RETURN_IF_ERROR(Read(input));
    for (ir::ValueId output : op.outputs) {
      REGATTA_RETURN_IF_ERROR(Define(output));
    }
    for (const auto& region : op.regions) {
      REGATTA_RETURN_IF_ERROR(Verify(*region));
    }
    const OpDef* def = FindOp(op.type);
    if (def == nullptr) return absl::OkStatus();
    REGATTA_ASSIGN_OR_RETURN(
        const std::vector<TensorType> inferred,
        def->infer(function_.TypesOf(op.inputs), op.attrs));
    const std::vector<TensorType> declared = function_.TypesOf(op.outputs);
    if (inferred == declared) return absl::OkStatus();
    return absl::InternalError(absl::StrCat(op.type, " gives ",
                                            TypesToString(inferred), ", not ",
                                            TypesToString(declared)));
  }

  const ir::Function& function_;
  std::vector<bool> defined_;
};

}  // namespace

absl::Status Verify(const ir::Function& function) {
  return Verifier(function).Run();
}

}  // namespace regatta::ops
