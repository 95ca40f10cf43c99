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
#include "ops/import/batch_mean.h"
#include "ops/import/beginning.h"
#include "ops/import/criteria.h"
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

// Class labels lack the last dimension, or have size 1 there.
bool AreClasses(const Shape& labels, Shape output) {
  output.back() = 1;
  if (labels.size() < output.size()) output.pop_back();
  return labels == output;
}

// The same but for dimensions of size 1.
bool AreAlike(Shape a, Shape b) {
  return std::equal(a.begin(), std::remove(a.begin(), a.end(), 1), b.begin(),
                    std::remove(b.begin(), b.end(), 1));
}

// The model's input of that name, or else a new one.
Value Labels(const TrainingImport& training, const InputShapes& shapes,
             Value output, Walker& walker) {
  ir::Function& function = walker.function();
  for (const auto& [name, value] : function.inputs) {
    if (name == training.labels) return {walker.builder(), value};
  }
  const bool classifies = training.criterion == Criterion::kCrossEntropy;
  TensorType type = output.type();
  if (const auto given = shapes.find(training.labels); given != shapes.end()) {
    type.shape = given->second;
  } else if (classifies) {
    type.shape.pop_back();
  }
  if (classifies && AreClasses(type.shape, output.shape())) {
    type.dtype = DataType::kInt64;
  }
  function.inputs.push_back({training.labels, function.AddValue(type)});
  return {walker.builder(), function.inputs.back().value};
}

Value AttachLoss(const TrainingImport& training, const InputShapes& shapes,
                 Value output, Walker& walker) {
  lowering::ValueBuilder& builder = walker.builder();
  const auto fail = [&](const auto&... parts) {
    return Value(builder, builder.Fail(absl::StrCat(
                              "output '", training.output.name, "' is ",
                              output.type().ToString(), ", ", parts...)));
  };
  if (!IsFloat(output.dtype())) return fail("but a loss needs floats");
  if (lowering::IsSelection(output)) return fail("but of a masked selection");
  if (training.criterion == Criterion::kNone) {
    if (output.num_elements() == 1) return lowering::Reshape(output, {});
    return fail(
        "but a loss is one number; attach one with "
        "--loss=cross_entropy:OUTPUT,LABELS or --loss=mse:OUTPUT,LABELS");
  }
  const bool classifies = training.criterion == Criterion::kCrossEntropy;
  if (classifies && output.rank() == 0) return fail("and so has no classes");
  const Value labels = Labels(training, shapes, output, walker);
  const bool fits = !classifies ? AreAlike(labels.shape(), output.shape())
                    : IsFloat(labels.dtype())
                        ? labels.shape() == output.shape()
                        : AreClasses(labels.shape(), output.shape());
  if (!fits) {
    return fail("which the labels '", training.labels, "' of shape ",
                ShapeToString(labels.shape()), " do not fit");
  }
  builder.SetOrigin(std::make_shared<ir::Origin>(ir::Origin{
      .op_type = classifies ? "cross_entropy" : "mse", .name = "loss"}));
  return classifies ? lowering::MeanCrossEntropy(output, labels)
                    : lowering::MeanSquaredError(output, labels);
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
      .seed = training.seed,
      .honours_stop_gradient = MarksGradients(model.program.block(0))};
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
  const Value loss = AttachLoss(training, shapes, output->front(), walker);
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
