#include "runtime/step/bound_programs.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

absl::Status CheckPlaces(const BoundProgram& bound) {
  for (const auto* offsets : {&bound.input_offsets, &bound.output_offsets}) {
    if (std::ranges::count(*offsets, StepMemory::kNowhere) > 0) {
      return absl::InternalError(
          "a program uses a tensor that its rank does not hold");
    }
  }
  return absl::OkStatus();
}

}  // namespace

void BoundProgram::Place(std::byte* block) {
  for (const int64_t offset : input_offsets) inputs.push_back(block + offset);
  for (const int64_t offset : output_offsets) outputs.push_back(block + offset);
}

absl::StatusOr<BoundProgram> ProgramBinder::Bind(const Action& run,
                                                 int64_t microbatches) {
  const Task& task = layout_.tasks[run.task];
  TaskVariant variant;
  for (const Port& port : task.outputs) {
    if (port.kind != Port::Kind::kGradient) continue;
    const WeightGradient& gradient = layout_.gradients[port.index];
    variant.adds = run.microbatch > 0;
    variant.reduces |=
        run.microbatch == microbatches - 1 &&
        gradient.summed != layout_.weights[gradient.weight].updated;
  }
  BoundProgram bound;
  for (const Port& port : task.inputs) {
    bound.input_offsets.push_back(memory_.Of(port, run.microbatch));
  }
  for (const Port& port : task.outputs) {
    bound.output_offsets.push_back(memory_.Of(port, run.microbatch, variant));
    if (port.kind == Port::Kind::kGradient && variant.adds) {
      bound.input_offsets.push_back(memory_.Of(port, run.microbatch));
    }
  }
  REGATTA_RETURN_IF_ERROR(CheckPlaces(bound));
  std::shared_ptr<DeviceProgram>& compiled = tasks_[{run.task, variant}];
  bound.program = compiled;
  if (compiled == nullptr) {
    REGATTA_ASSIGN_OR_RETURN(
        RankProgram program,
        TaskProgram(layout_, run.task, variant, position_));
    REGATTA_RETURN_IF_ERROR(Compile(std::move(program), bound));
    compiled = bound.program;
  }
  return bound;
}

absl::StatusOr<BoundProgram> ProgramBinder::Bind(StateProgram state) {
  BoundProgram bound;
  for (const StatePort& port : state.inputs) {
    bound.input_offsets.push_back(memory_.Of(port));
  }
  for (const StatePort& port : state.outputs) {
    bound.output_offsets.push_back(memory_.Of(port));
  }
  REGATTA_RETURN_IF_ERROR(CheckPlaces(bound));
  REGATTA_RETURN_IF_ERROR(Compile(std::move(state.program), bound));
  return bound;
}

absl::Status ProgramBinder::Compile(RankProgram program, BoundProgram& bound) {
  if (bound.output_offsets.empty()) return absl::OkStatus();
  absl::flat_hash_map<int64_t, int> inputs;
  for (int i = 0; i < std::ssize(bound.input_offsets); ++i) {
    inputs[bound.input_offsets[i]] = i;
  }
  ProgramOptions options{.caller = ir::AllInCallerBuffers(program.function)};
  for (int i = 0; i < std::ssize(bound.output_offsets); ++i) {
    const auto input = inputs.find(bound.output_offsets[i]);
    if (input != inputs.end())
      options.caller.in_place.emplace_back(i, input->second);
  }
  REGATTA_ASSIGN_OR_RETURN(bound.program,
                           device_.Compile(std::move(program), mesh_, options));
  return absl::OkStatus();
}

}  // namespace regatta
