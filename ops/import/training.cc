#include "ops/import/training.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/block_desc.h"
#include "framework/op_desc.h"
#include "framework/var_desc.h"
#include "ir/graph.h"
#include "ops/import/attach_loss.h"
#include "ops/import/batch_mean.h"
#include "ops/import/beginning.h"
#include "ops/import/training_mode.h"
#include "ops/import/value.h"
#include "ops/import/walker.h"

namespace regatta::ops {
namespace {

using lowering::Value;
using lowering::Walker;

// Whether the file lets a gradient into any value that an op computes.
bool MarksGradients(const BlockDesc& block) {
  for (const OpDesc& op : block.ops()) {
    if (op.InputArgumentNames().empty()) continue;
    for (const std::string& name : op.OutputArgumentNames()) {
      const VarDesc* var = block.FindVar(name);
      if (var != nullptr && var->stop_gradient() == false) return true;
    }
  }
  return false;
}

bool IsModelInput(const Model& model, const std::string& name) {
  return std::ranges::count(model.inputs, name, &ModelTensor::name) > 0;
}

void BindStatistics(const lowering::TrainingMode& mode,
                    const TrainingImport& training, Walker& walker,
                    TrainingFunction& result) {
  for (const auto& [name, value] : result.function.parameters) {
    const auto found = mode.statistics.find(value);
    if (found == mode.statistics.end()) continue;
    std::string& reason = result.statistics[name] = "a running statistic";
    if (found->second != value) {
      const Value next = lowering::Reshape({walker.builder(), found->second},
                                           walker.builder().ShapeOf(value));
      result.function.outputs.push_back({name, next.id()});
    } else if (training.batch_statistics) {
      reason += ", not updated";
    } else {
      reason +=
          ", not updated as the file has use_global_stats (see "
          "--batch-norm=train)";
    }
  }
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
  lowering::TrainingMode mode{
      .batch_statistics = training.batch_statistics,
      .is_exact = training.is_exact,
      .seed = training.seed,
      .honours_stop_gradient =
          training.is_exact || MarksGradients(model.program.block(0))};
  const std::shared_ptr<const ir::Graph> graph = GraphToImport(model, options);
  TrainingFunction result;
  Walker walker(*graph, result.function, &mode);
  const std::vector<std::string> wanted = {training.output.var};
  REGATTA_ASSIGN_OR_RETURN(const std::vector<ir::Node*> ops,
                           BeginImport(model, own_shapes, wanted, walker));
  REGATTA_RETURN_IF_ERROR(RefuseBatchMeanOfUnknownSize(model.program, ops));
  const std::vector<ir::Node*> postponed = walker.LowerStage(ops, wanted);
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
  BindStatistics(mode, training, walker, result);
  if (mode.step != ir::kNoValue) {
    result.function.inputs.push_back({training.step_input, mode.step});
  }
  return result;
}

}  // namespace regatta::ops
