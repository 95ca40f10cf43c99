#include "ops/import/attach_loss.h"

#include <algorithm>
#include <memory>

#include "absl/strings/str_cat.h"
#include "ir/core/function.h"
#include "ops/import/criteria.h"

namespace regatta::ops::lowering {
namespace {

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

}  // namespace

Value AttachLoss(const TrainingImport& training, const InputShapes& shapes,
                 Value output, Walker& walker) {
  ValueBuilder& builder = walker.builder();
  const auto fail = [&](const auto&... parts) {
    return Value(builder, builder.Fail(absl::StrCat(
                              "output '", training.output.name, "' is ",
                              output.type().ToString(), ", ", parts...)));
  };
  if (!IsFloat(output.dtype())) return fail("but a loss needs floats");
  if (IsSelection(output)) return fail("but of a masked selection");
  if (training.criterion == Criterion::kNone) {
    if (output.num_elements() == 1) return Reshape(output, {});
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
  return classifies ? MeanCrossEntropy(output, labels)
                    : MeanSquaredError(output, labels);
}

}  // namespace regatta::ops::lowering
