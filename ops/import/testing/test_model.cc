#include "ops/import/testing/test_model.h"

#include <cstdint>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/statusor.h"
#include "framework/base/status_macros.h"
#include "ops/import/import.h"
#include "ops/passes/evaluate.h"
#include "ops/passes/verify.h"

namespace regatta::ops {

void TestModel::Input(const std::string& name, const Shape& shape,
                      const std::vector<double>& values, DataType dtype) {
  model_.inputs.push_back({name, name, {dtype, shape}});
  inputs_.push_back(Tensor::FromDoubles({dtype, shape}, values));
}

OpDesc& TestModel::Op(const std::string& type,
                      const std::vector<OpDesc::Slot>& inputs,
                      const std::vector<OpDesc::Slot>& outputs,
                      const std::vector<OpDesc::NamedAttribute>& attrs) {
  OpDesc& op = *model_.program.mutable_block(0)->AppendOp(OpDesc(type));
  for (const auto& [slot, vars] : inputs) op.SetInput(slot, vars);
  for (const auto& [slot, vars] : outputs) op.SetOutput(slot, vars);
  for (const auto& [name, value] : attrs) op.SetAttr(name, value);
  return op;
}

absl::StatusOr<ir::Function> TestModel::Import(
    const std::vector<std::string>& outputs) {
  model_.outputs.clear();
  for (const std::string& var : outputs)
    model_.outputs.push_back({var, var, {}});
  REGATTA_ASSIGN_OR_RETURN(ir::Function function, ops::Import(model_, {}));
  REGATTA_RETURN_IF_ERROR(Verify(function));
  return function;
}

absl::StatusOr<Tensor> TestModel::Run(const std::string& output) {
  REGATTA_ASSIGN_OR_RETURN(const ir::Function function, Import({output}));
  REGATTA_ASSIGN_OR_RETURN(const auto results, Evaluate(function, inputs_));
  return results[0];
}

int64_t CountOps(const ir::Function& function, const std::string& type) {
  return absl::c_count_if(function.ops,
                          [&](const ir::Op& op) { return op.type == type; });
}

}  // namespace regatta::ops
