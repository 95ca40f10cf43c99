#include "tests/property/op_trial.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/layout/layout_text.h"
#include "framework/base/status_macros.h"
#include "ops/defs/example.h"
#include "ops/passes/evaluate.h"
#include "tests/property/every_split.h"

namespace regatta {
namespace {

Axes PartsOf(const ProcessMesh& mesh) {
  Axes parts;
  for (int axis = 0; axis < mesh.ndim(); ++axis) {
    if (mesh.shape()[axis] == 4) {
      parts.insert(parts.end(), {{axis, 2, 2}, {axis, 1, 2}});
    } else {
      parts.push_back(AxisPart::Whole(mesh, axis));
    }
  }
  return parts;
}

// Appends the op, with inputs and outputs of its own.
void AddCopy(const ops::OpDef& def, const ops::OpExample& example,
             const std::vector<Tensor>& results, ir::Function& function) {
  ir::Op op{.type = def.type, .attrs = example.attrs};
  for (const Tensor& input : example.inputs) {
    op.inputs.push_back(function.AddValue(input.type()));
    function.inputs.push_back({"", op.inputs.back()});
  }
  std::vector<TensorType> types;
  for (const Tensor& result : results) types.push_back(result.type());
  for (ir::ValueId output : function.AddOp(std::move(op), types)) {
    function.outputs.push_back({"", output});
  }
}

void UseSplit(size_t index, Assignment assignment, Trial& trial) {
  Plan& plan = trial.plan;
  plan.op_splits[index] = plan.AddSplit(0, std::move(assignment));
  const OpSplit& split = plan.SplitOf(index);
  const ir::Op& op = trial.function.ops[index];
  std::string name = absl::StrCat(op.type, "(", op.attrs.ToString(), ") of");
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    plan.value_layouts[op.inputs[i]] = split.operands[i];
    absl::StrAppend(&name, " ", trial.function.TypeOf(op.inputs[i]).ToString(),
                    LayoutToString(plan.layouts[split.operands[i]], plan.mesh));
  }
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    plan.value_layouts[op.outputs[i]] = split.results[i];
    trial.function.outputs[index * op.outputs.size() + i].name = name;
  }
}

}  // namespace

absl::StatusOr<Trial> OpTrial(const ops::OpDef& def, const ProcessMesh& mesh,
                              uint64_t seed) {
  ops::ExampleSource source(seed);
  const ops::OpExample example = def.example(source);
  REGATTA_ASSIGN_OR_RETURN(
      const std::vector<Tensor> results,
      ops::EvaluateOp(def.type, example.inputs, example.attrs));

  ir::Function function;
  AddCopy(def, example, results, function);
  const Axes parts = PartsOf(mesh);
  std::vector<Assignment> assignments = EveryAssignment(
      Plan(function, mesh).signatures[0], parts, parts.size() <= 2);
  while (function.ops.size() < assignments.size()) {
    AddCopy(def, example, results, function);
  }

  Trial trial{.function = function, .plan = Plan(function, mesh)};
  for (size_t index = 0; index < assignments.size(); ++index) {
    UseSplit(index, std::move(assignments[index]), trial);
    trial.inputs.insert(trial.inputs.end(), example.inputs.begin(),
                        example.inputs.end());
    trial.expected.insert(trial.expected.end(), results.begin(), results.end());
  }
  return trial;
}

}  // namespace regatta
