#include "ops/import/attach_loss.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "framework/base/status_macros.h"
#include "ir/core/function.h"
#include "ops/import/class_scores.h"
#include "ops/import/criteria.h"

namespace regatta::ops::lowering {
namespace {

// The same but for dimensions of size 1.
bool AreAlike(Shape a, Shape b) {
  return std::equal(a.begin(), std::remove(a.begin(), a.end(), 1), b.begin(),
                    std::remove(b.begin(), b.end(), 1));
}

Shape Without(Shape shape, int64_t axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

// Those of `axes` that may hold the classes, given the labels' shape. Class
// labels lack that dimension or have size 1 there, and probabilities have it.
Ints AxesThatFit(const Ints& axes, const Shape& output, const Shape& labels) {
  if (labels == output) return axes;
  Ints exactly;
  Ints but_for_ones;
  for (const int64_t axis : axes) {
    Shape kept = output;
    kept[axis] = 1;
    if (labels == kept || labels == Without(output, axis)) {
      exactly.push_back(axis);
    }
    if (AreAlike(labels, kept)) but_for_ones.push_back(axis);
  }
  return exactly.empty() ? but_for_ones : exactly;
}

class LossBuilder {
 public:
  LossBuilder(const TrainingImport& training, const InputShapes& shapes,
              Value output, Walker& walker)
      : training_(training), output_(output), walker_(walker) {
    for (const auto& [name, value] : walker.function().inputs) {
      if (name == training.labels) labels_.emplace(walker.builder(), value);
    }
    if (labels_) {
      labels_shape_ = labels_->shape();
    } else if (shapes.contains(training.labels)) {
      labels_shape_ = shapes.at(training.labels);
    }
  }

  absl::StatusOr<Value> Build() {
    if (!IsFloat(output_.dtype())) return Error("but a loss needs floats");
    if (IsSelection(output_)) return Error("but of a masked selection");
    if (training_.criterion == Criterion::kCrossEntropy) return CrossEntropy();
    if (training_.criterion == Criterion::kMeanSquaredError) {
      const Value labels =
          Labels({output_.dtype(), labels_shape_.value_or(output_.shape())});
      if (!AreAlike(labels.shape(), output_.shape())) return Misfit();
      BeginLoss("mse");
      return MeanSquaredError(output_, labels);
    }
    if (output_.num_elements() == 1) return Reshape(output_, {});
    return Error(
        "but a loss is one number; attach one with "
        "--loss=cross_entropy:OUTPUT,LABELS or --loss=mse:OUTPUT,LABELS");
  }

 private:
  template <typename... Parts>
  absl::Status Error(const Parts&... parts) const {
    return absl::InvalidArgumentError(
        absl::StrCat("output '", training_.output.name, "' is ",
                     output_.type().ToString(), ", ", parts...));
  }

  absl::Status Misfit(std::string_view detail = "") const {
    return Error("which the labels '", training_.labels, "' of shape ",
                 ShapeToString(labels_shape_.value_or(Shape())), " do not fit",
                 detail);
  }

  std::string FlagWith(std::string_view argument) const {
    return absl::StrCat("--loss='cross_entropy(", argument,
                        "):", training_.output.name, ",", training_.labels,
                        "'");
  }

  // The model's input of that name, or else a new one of this type.
  Value Labels(const TensorType& type) {
    if (labels_) return *labels_;
    ir::Function& function = walker_.function();
    function.inputs.push_back({training_.labels, function.AddValue(type)});
    return {walker_.builder(), function.inputs.back().value};
  }

  void BeginLoss(const char* type) {
    walker_.builder().SetOrigin(std::make_shared<ir::Origin>(
        ir::Origin{.op_type = type, .name = "loss"}));
  }

  // The axes that may hold the classes, whatever the labels are.
  absl::StatusOr<Ints> PossibleAxes(const ClassScores& scores) const {
    const int64_t rank = output_.rank();
    Ints axes = AxisRange(rank > 1 ? 1 : 0, rank);  // The first is the batch.
    if (const std::optional<int64_t> given = training_.class_axis) {
      if (*given < -rank || *given >= rank) {
        return Error("which has no axis ", *given);
      }
      axes = {*given < 0 ? *given + rank : *given};
    }
    if (scores.logits && scores.axis) {
      if (std::ranges::count(axes, *scores.axis) == 0) {
        return Error("a softmax along axis ", *scores.axis,
                     ", which does not hold the classes. To take it for "
                     "logits, give cross_entropy(use_softmax=true)");
      }
      axes = {*scores.axis};
    }
    axes.erase(std::remove_if(axes.begin(), axes.end(),
                              [&](int64_t a) { return output_.dim(a) < 2; }),
               axes.end());
    if (axes.empty())
      return Error("but cross-entropy needs two classes or more");
    return axes;
  }

  absl::StatusOr<int64_t> ClassAxis(const ClassScores& scores) const {
    REGATTA_ASSIGN_OR_RETURN(const Ints possible, PossibleAxes(scores));
    const Ints axes =
        labels_shape_ ? AxesThatFit(possible, output_.shape(), *labels_shape_)
                      : possible;
    if (axes.empty()) {
      return Misfit(
          possible.size() > 1
              ? ""
              : absl::StrCat(": the classes are along axis ", possible[0]));
    }
    if (axes.size() == 1) return axes[0];
    if (scores.axis && std::ranges::count(axes, *scores.axis) > 0) {
      return *scores.axis;
    }
    // The number of classes is fixed, and lengths are often left open.
    const Shape& declared = training_.output.type.shape;
    Ints fixed;
    for (const int64_t axis : axes) {
      if (std::ssize(declared) == output_.rank() && declared[axis] > 0) {
        fixed.push_back(axis);
      }
    }
    if (fixed.size() == 1) return fixed[0];
    if (!labels_shape_) return axes.back();  // A plan needs no more.
    return Error("and the classes could be along axis ",
                 absl::StrJoin(axes, " or "), "; say which, as in ",
                 FlagWith(absl::StrCat("axis=", axes.back())));
  }

  absl::StatusOr<Value> CrossEntropy() {
    ClassScores scores = TraceClassScores(walker_.function(), output_);
    if (training_.use_softmax == true) scores.logits.reset();
    if (scores.mixes_softmaxes && !training_.use_softmax.has_value()) {
      return Error(
          "and is computed from a softmax in a way that cannot be undone. If "
          "it holds probabilities, give ",
          FlagWith("use_softmax=false"), "; if logits, use_softmax=true");
    }
    REGATTA_ASSIGN_OR_RETURN(const int64_t axis, ClassAxis(scores));
    const Shape shape = labels_shape_.value_or(Without(output_.shape(), axis));
    const bool are_soft = shape == output_.shape();
    const Value labels =
        Labels({are_soft ? output_.dtype() : DataType::kInt64, shape});
    if (IsFloat(labels.dtype()) != are_soft) {
      return Misfit(
          absl::StrCat(", as they are ", DataTypeName(labels.dtype())));
    }
    BeginLoss("cross_entropy");
    return MeanCrossEntropy(scores.logits.value_or(output_), labels, axis,
                            scores.logits || training_.use_softmax != false);
  }

  const TrainingImport& training_;
  const Value output_;
  Walker& walker_;
  std::optional<Value> labels_;  // If the model takes them.
  std::optional<Shape> labels_shape_;
};

}  // namespace

Value AttachLoss(const TrainingImport& training, const InputShapes& shapes,
                 Value output, Walker& walker) {
  const absl::StatusOr<Value> loss =
      LossBuilder(training, shapes, output, walker).Build();
  if (loss.ok()) return *loss;
  return {walker.builder(), walker.builder().Fail(loss.status())};
}

}  // namespace regatta::ops::lowering
