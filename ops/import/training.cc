#include "ops/import/training.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/program_desc.h"
#include "ir/graph.h"
#include "ops/import/attach_loss.h"
#include "ops/import/beginning.h"
#include "ops/import/shared_memory.h"
#include "ops/import/training_mode.h"
#include "ops/import/training_program.h"
#include "ops/import/value.h"
#include "ops/import/walker.h"

namespace regatta::ops {
namespace {

using lowering::Value;
using lowering::Walker;

bool IsModelInput(const Model& model, const std::string& name) {
  return std::ranges::count(model.inputs, name, &ModelTensor::name) > 0;
}

// Adds an output for each parameter that the step changes.
absl::Status BindState(const std::set<std::string>& written, Walker& walker) {
  ir::Function& function = walker.function();
  const std::vector<int> producers = function.Producers();
  for (const auto& [name, first] : function.parameters) {
    const lowering::Values* held = walker.Find(name);
    if (!written.contains(name) || held == nullptr || held->size() != 1) {
      continue;
    }
    ir::ValueId next = held->front().id();
    while (producers[next] >= 0 &&
           function.ops[producers[next]].type == "stop_gradient") {
      next = function.ops[producers[next]].inputs[0];
    }
    if (function.TypeOf(next) != function.TypeOf(first) ||
        lowering::IsSelection(held->front())) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the program writes ", function.TypeOf(next).ToString(), " to '",
          name, "', which is ", function.TypeOf(first).ToString(),
          " and must keep its type and size"));
    }
    if (next != first) function.outputs.push_back({name, next});
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TrainingFunction> ImportForTraining(
    const Model& model, const InputShapes& shapes,
    const TrainingImport& training, const ImportOptions& options) {
  InputShapes own_shapes = shapes;
  if (!IsModelInput(model, training.labels)) {
    if (auto labels = own_shapes.extract(training.labels)) {
      REGATTA_RETURN_IF_ERROR(
          Annotate(CheckShape(labels.mapped()), "the labels"));
    }
  }
  REGATTA_ASSIGN_OR_RETURN(ProgramDesc program,
                           lowering::ProgramToTrain(model, training));
  const std::set<std::string> statistics =
      lowering::SpellOutWrites(model, program);
  const std::set<std::string> written =
      lowering::WrittenParameters(model, program);
  const ir::Graph graph(std::move(program), {options.convert_all_blocks});
  lowering::TrainingMode mode{.seed = training.seed};
  TrainingFunction result;
  Walker walker(graph, result.function, &mode);
  std::vector<std::string> wanted = {training.output.var};
  wanted.insert(wanted.end(), written.begin(), written.end());
  REGATTA_ASSIGN_OR_RETURN(const std::vector<ir::Node*> ops,
                           BeginImport(model, own_shapes, wanted, walker));
  const std::vector<ir::Node*> postponed = walker.LowerSegment(ops, wanted);
  REGATTA_RETURN_IF_ERROR(walker.builder().status());
  if (!postponed.empty()) {
    return Annotate(WaitsForDataError(*postponed[0]),
                    "training has static shapes");
  }
  const lowering::Values* output = walker.Find(wanted[0]);
  if (output == nullptr || output->size() != 1) {
    return lowering::NoValueError(wanted[0]);
  }
  const Value loss =
      lowering::AttachLoss(training, shapes, output->front(), walker);
  REGATTA_RETURN_IF_ERROR(walker.builder().status());
  result.function.outputs = {
      {training.criterion == Criterion::kNone ? training.output.name : "loss",
       loss.id()}};
  REGATTA_RETURN_IF_ERROR(BindState(written, walker));
  for (const std::string& name : statistics) {
    result.statistics[name] =
        written.contains(name) ? "a running statistic"
        : training.batch_statistics
            ? "a running statistic, not updated"
            : "a running statistic, not updated as its layer is in eval mode "
              "(see --batch-norm=train)";
  }
  if (mode.step != ir::kNoValue) {
    result.function.inputs.push_back({training.step_input, mode.step});
  }
  return result;
}

}  // namespace regatta::ops
