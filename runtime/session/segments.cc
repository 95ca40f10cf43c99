#include "runtime/session/segments.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "framework/base/status_macros.h"
#include "ops/collective/in_process.h"
#include "ops/import/step_input.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/session/rank_runner.h"

namespace regatta {

Tensor StepTensor(int64_t step) {
  Tensor tensor({DataType::kInt64, {}});
  *tensor.data<int64_t>() = step;
  return tensor;
}

void AppendToHistory(absl::Span<const Tensor> answers, std::string& history) {
  for (const Tensor& answer : answers) {
    history.append(answer.data<char>(), answer.byte_size());
  }
}

absl::StatusOr<std::vector<CompiledModel>> CompileHistory(
    const Model& model, CompiledModel first, absl::Span<const Pin> pins,
    std::string_view history) {
  std::vector<CompiledModel> segments;
  segments.push_back(std::move(first));
  while (segments.back().next.rest != nullptr) {
    const auto& [function, plan, next, pinned] = segments.back();
    std::vector<Tensor> answers;
    for (size_t i = 0; i < next.num_answers; ++i) {
      Tensor& answer =
          answers.emplace_back(function.TypeOf(function.outputs[i].value));
      if (std::ssize(history) < answer.byte_size()) {
        return absl::InternalError("the step ended before its last stage");
      }
      history.remove_prefix(
          history.copy(answer.data<char>(), answer.byte_size()));
    }
    REGATTA_ASSIGN_OR_RETURN(
        CompiledModel segment,
        CompileNext(model, next, answers, plan.mesh, pins));
    segments.push_back(std::move(segment));
  }
  return segments;
}

absl::StatusOr<std::vector<Tensor>> RunUnsplit(
    const LoadedModel& loaded, CompiledModel first, absl::Span<const Pin> pins,
    absl::Span<const Tensor> inputs, int64_t step, int threads,
    absl::FunctionRef<absl::Status(const CompiledModel&,
                                   absl::Span<const Tensor>)>
        visit) {
  REGATTA_ASSIGN_OR_RETURN(const ProcessMesh one_device,
                           ProcessMesh::Create({1}));
  const std::unique_ptr<Communicator> solo = MakeSoloCommunicator();
  const auto cpu = NewCpuDevice(*solo, {.threads = threads, .fuse = false});
  CompiledModel segment = std::move(first);
  std::vector<Tensor> values(inputs.begin(), inputs.end());
  while (true) {
    if (ops::TakesStep(segment.function)) values.push_back(StepTensor(step));
    REGATTA_RETURN_IF_ERROR(visit(segment, values));
    REGATTA_ASSIGN_OR_RETURN(
        RankRunner runner,
        RankRunner::Create(segment.function, Plan(segment.function, one_device),
                           loaded.ParametersOf(segment.function), *cpu));
    REGATTA_ASSIGN_OR_RETURN(values, runner.Run(values));
    if (segment.next.rest == nullptr) return values;
    const std::vector<Tensor> answers = TakeAnswers(segment.next, values);
    REGATTA_ASSIGN_OR_RETURN(segment,
                             CompileNext(loaded.model(), segment.next, answers,
                                         segment.plan.mesh, pins));
  }
}

std::vector<Tensor> TakeAnswers(const Handover& next,
                                std::vector<Tensor>& outputs) {
  const auto end = outputs.begin() + static_cast<ptrdiff_t>(next.num_answers);
  std::vector<Tensor> answers(outputs.begin(), end);
  outputs.erase(outputs.begin(), end);
  return answers;
}

}  // namespace regatta
