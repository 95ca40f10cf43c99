#include "tests/property/paddle_program.h"

#include "auto_parallel/propagate/pins.h"
#include "framework/base/status_macros.h"
#include "ops/collective/in_process.h"
#include "ops/import/step_input.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/session/rank_runner.h"

namespace regatta {

void PaddleProgram::Input(const std::string& name, const Shape& shape,
                          absl::Span<const double> data) {
  inputs_.push_back(Tensor::FromDoubles({DataType::kFloat32, shape}, data));
  model_.inputs.push_back({name, name, inputs_.back().type()});
}

void PaddleProgram::Op(const std::string& type, const Slots& inputs,
                       const Slots& outputs, const Attributes& attrs) {
  BlockDesc& block = *model_.program.mutable_block(0);
  OpDesc& op = *block.AppendOp(OpDesc(type));
  for (const auto& [slot, vars] : inputs) op.SetInput(slot, vars);
  for (const auto& [slot, vars] : outputs) {
    op.SetOutput(slot, vars);
    for (const std::string& var : vars) block.Var(var);
  }
  for (const auto& [name, value] : attrs) op.SetAttr(name, value);
}

void PaddleProgram::Unary(const std::string& type, const std::string& x,
                          const std::string& out, const Attributes& attrs) {
  Op(type, {{"X", {x}}}, {{"Out", {out}}}, attrs);
}

absl::StatusOr<CompiledModel> PaddleProgram::Plan(
    std::string_view mesh, std::string_view pins,
    const std::vector<std::string>& outputs) {
  model_.outputs.clear();
  for (const std::string& name : outputs) {
    model_.outputs.push_back({name, name});
  }
  REGATTA_ASSIGN_OR_RETURN(const auto devices, ProcessMesh::Parse(mesh));
  REGATTA_ASSIGN_OR_RETURN(const auto parsed_pins, ParsePins(pins));
  return Compile(model_, {}, devices, parsed_pins);
}

absl::StatusOr<std::vector<Tensor>> PaddleProgram::Run(
    const CompiledModel& compiled, bool fuse) const {
  std::vector<Tensor> inputs = inputs_;
  if (ops::TakesStep(compiled.function)) {
    inputs.push_back(Tensor::FromDoubles({DataType::kInt64, {}}, {0.0}));
  }
  std::vector<Tensor> outputs;
  const auto run_rank = [&](Communicator& world) -> absl::Status {
    const auto cpu = NewCpuDevice(world, {.fuse = fuse});
    REGATTA_ASSIGN_OR_RETURN(
        RankRunner runner,
        RankRunner::Create(compiled.function, compiled.plan, nullptr, *cpu));
    REGATTA_ASSIGN_OR_RETURN(const auto results, runner.Run(inputs));
    if (world.rank() != 0) return absl::OkStatus();
    for (const Tensor& result : results) outputs.push_back(result.Clone());
    return absl::OkStatus();
  };
  REGATTA_RETURN_IF_ERROR(
      RunInProcess(static_cast<int>(compiled.plan.mesh.size()), run_rank));
  return outputs;
}

}  // namespace regatta
