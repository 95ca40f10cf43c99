#include "ops/passes/evaluate.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "ir/core/control_flow.h"
#include "ops/defs/registry.h"
#include "ops/passes/folding.h"
#include "ops/passes/verify.h"

namespace regatta::ops {
namespace {

// A tensor that aliases a file may lie anywhere.
Tensor Aligned(const Tensor& tensor) {
  const auto address = reinterpret_cast<uintptr_t>(tensor.bytes());
  return address % SizeOf(tensor.dtype()) == 0 ? tensor : tensor.Clone();
}

absl::StatusOr<std::vector<Tensor>> Compute(const OpDef& def,
                                            absl::Span<const Tensor> inputs,
                                            const ir::Attrs& attrs) {
  std::vector<Tensor> operands;
  std::vector<TensorType> types;
  for (const Tensor& input : inputs) {
    operands.push_back(Aligned(input));
    types.push_back(input.type());
  }
  REGATTA_ASSIGN_OR_RETURN(types, def.infer(types, attrs));
  std::vector<Tensor> outputs(types.begin(), types.end());
  REGATTA_RETURN_IF_ERROR(
      def.evaluate(attrs, operands, absl::MakeSpan(outputs)));
  return outputs;
}

absl::Status Bind(const ir::Function& function, std::string_view role,
                  absl::Span<const ir::Binding> bindings,
                  absl::Span<const Tensor> tensors,
                  std::vector<Tensor>& values) {
  if (tensors.size() != bindings.size()) {
    return absl::InvalidArgumentError(absl::StrCat("expected ", bindings.size(),
                                                   " ", role, "s, but got ",
                                                   tensors.size()));
  }
  for (size_t index = 0; index < bindings.size(); ++index) {
    const auto& [name, value] = bindings[index];
    if (tensors[index].type() != function.TypeOf(value)) {
      return absl::InvalidArgumentError(absl::StrCat(
          role, " '", name, "' must be ", function.TypeOf(value).ToString(),
          ", not ", tensors[index].type().ToString()));
    }
    values[value] = tensors[index];
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Tensor>> RunBranch(const ir::Op& op,
                                              absl::Span<const Tensor> inputs) {
  return Evaluate(*op.regions[inputs[0].data<bool>()[0] ? 0 : 1], inputs);
}

absl::StatusOr<std::vector<Tensor>> RunLoop(const ir::Op& op,
                                            std::vector<Tensor> operands) {
  while (operands[0].data<bool>()[0]) {
    REGATTA_ASSIGN_OR_RETURN(const std::vector<Tensor> next,
                             Evaluate(*op.regions[0], operands));
    std::ranges::copy(next, operands.begin());
  }
  operands.resize(op.outputs.size());
  return operands;
}

absl::Status RunOp(const ir::Op& op, std::vector<Tensor>& values) {
  std::vector<Tensor> operands;
  for (ir::ValueId input : op.inputs) operands.push_back(values[input]);
  absl::StatusOr<std::vector<Tensor>> results =
      op.type == ir::kIfOp      ? RunBranch(op, operands)
      : op.type == ir::kWhileOp ? RunLoop(op, operands)
                                : EvaluateOp(op.type, operands, op.attrs);
  if (!results.ok()) return WithOrigin(results.status(), op.origin);
  for (size_t index = 0; index < op.outputs.size(); ++index) {
    values[op.outputs[index]] = std::move((*results)[index]);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Tensor>> Run(const ir::Function& function,
                                        absl::Span<const Tensor> inputs,
                                        absl::Span<const Tensor> parameters,
                                        bool keep_all) {
  REGATTA_RETURN_IF_ERROR(Verify(function));
  std::vector<Tensor> values(function.values.size());
  REGATTA_RETURN_IF_ERROR(
      Bind(function, "input", function.inputs, inputs, values));
  REGATTA_RETURN_IF_ERROR(
      Bind(function, "parameter", function.parameters, parameters, values));
  std::vector<int> uses = function.UseCounts();
  for (const ir::Op& op : function.ops) {
    REGATTA_RETURN_IF_ERROR(RunOp(op, values));
    for (ir::ValueId input : op.inputs) {
      if (--uses[input] == 0 && !keep_all) values[input] = Tensor();
    }
  }
  return values;
}

}  // namespace

absl::StatusOr<std::vector<Tensor>> EvaluateOp(std::string_view type,
                                               absl::Span<const Tensor> inputs,
                                               const ir::Attrs& attrs) {
  const OpDef* def = FindOp(type);
  if (def == nullptr) {
    return absl::NotFoundError(absl::StrCat("there is no op '", type, "'"));
  }
  absl::StatusOr<std::vector<Tensor>> results = Compute(*def, inputs, attrs);
  if (!results.ok()) return Annotate(results.status(), type);
  return results;
}

absl::StatusOr<std::vector<Tensor>> Evaluate(
    const ir::Function& function, absl::Span<const Tensor> inputs,
    absl::Span<const Tensor> parameters) {
  REGATTA_ASSIGN_OR_RETURN(const std::vector<Tensor> values,
                           Run(function, inputs, parameters, false));
  std::vector<Tensor> outputs;
  for (const ir::Binding& output : function.outputs) {
    outputs.push_back(values[output.value]);
  }
  return outputs;
}

absl::StatusOr<std::vector<Tensor>> EvaluateAllValues(
    const ir::Function& function, absl::Span<const Tensor> inputs,
    absl::Span<const Tensor> parameters) {
  return Run(function, inputs, parameters, true);
}

}  // namespace regatta::ops
