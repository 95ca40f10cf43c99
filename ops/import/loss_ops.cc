#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "framework/base/data_type.h"
#include "ops/import/criteria.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {
namespace {

// Paddle gives the labels and the weights of these losses no gradient.
Value Target(PaddleOp& op) { return StopGradient(op.Input("label")); }
std::optional<Value> Weights(PaddleOp& op, std::string_view name) {
  const std::optional<Value> given = op.OptionalInput(name);
  return given ? StopGradient(*given) : given;
}

// Class labels, of which some may be `ignore_index`.
struct Labels {
  Value ignored;
  Value classes;  // With class 0 for the ignored ones.
};

Labels ClassLabels(Value labels, Operand ignore_index) {
  labels = Cast(labels, DataType::kInt64);
  const Value ignored = Equal(labels, ignore_index);
  return {ignored, Where(ignored, 0, labels)};
}

Labels ReadLabels(PaddleOp& op, Value labels) {
  return ClassLabels(labels,
                     op.Number("ignore_index", DataType::kInt64, kIgnoreIndex));
}

// The logarithms of probabilities, as `(scores - shift) - offset`. Picking
// before subtracting leaves no second copy of the scores. Losses keep the axis.
struct Logarithms {
  Value Surprise(Value picked) const {
    return offset - (shift ? picked - *shift : picked);
  }

  Value Loss(const Labels& labels) const {
    return Where(labels.ignored, 0,
                 Surprise(GatherElements(scores, labels.classes, axis)));
  }

  // A class that has no weight adds nothing, however unlikely it is.
  Value SoftLoss(Value weights) const {
    const Value terms = weights * Surprise(scores);
    return Sum(Where(Equal(weights, 0), 0, terms), {axis});
  }

  Value scores;
  int64_t axis;
  Operand offset = 0;
  std::optional<Value> shift = std::nullopt;
};

// A split of the classes needs only a partial maximum and partial sums.
Logarithms OfSoftmax(Value x, int64_t axis) {
  const Value top = StopGradient(Reduce("reduce_max", x, {axis}));
  return {x, axis, Log(Sum(Exp(x - top), {axis})), top};
}

// Paddle bounds the logarithm of a probability of 0.
Logarithms OfProbabilities(Value x, int64_t axis) {
  const Value is_used = Not(Equal(x, 0));
  return {Where(is_used, Log(SafeOutside(is_used, x, 1)), -1e20), axis};
}

Value CrossEntropy(PaddleOp& op, const Logarithms& logs) {
  Value label = Target(op);
  if (op.Bool("soft_label")) {
    op.Ignore({"ignore_index"});
    return logs.SoftLoss(label);
  }
  if (label.rank() < logs.scores.rank()) label = Unsqueeze(label, logs.axis);
  return logs.Loss(ReadLabels(op, label));
}

void LowerSoftmaxCrossEntropy(PaddleOp& op) {
  op.Ignore({"numeric_stable_mode"});  // It always is.
  const Value x = op.Input("x");
  const int64_t axis = op.Axis("axis", x.rank(), -1);
  if (!op.Bool("use_softmax", true)) {
    op.Set(x);
    op.Set(CrossEntropy(op, OfProbabilities(x, axis)), 1);
    return;
  }
  const Logarithms logs = OfSoftmax(x, axis);
  if (op.Needs(0)) {
    const Value powers = Exp(x - logs.shift.value_or(x));
    op.Set(StopGradient(powers / Sum(powers, {axis})));
  }
  op.Set(CrossEntropy(op, logs), 1);
}

void LowerCrossEntropy(PaddleOp& op) {
  const Value x = op.Input("x");
  op.Set(CrossEntropy(op, OfProbabilities(x, x.rank() - 1)));
}

void LowerNllLoss(PaddleOp& op) {
  const Value x = op.Input("x");
  const Labels labels = ReadLabels(op, op.Input("label"));
  const std::optional<Value> table = Weights(op, "weight");
  const Value weights = Where(
      labels.ignored, 0, table ? Gather(*table, labels.classes, 0) : x.Like(1));
  const Value picked =
      Squeeze(GatherElements(x, Unsqueeze(labels.classes, 1), 1), 1);
  const Value losses = Where(labels.ignored, 0, -picked * weights);
  const std::string_view reduction =
      op.Choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") {
    op.Set(losses);
    return;
  }
  const Value total = SumAll(weights);
  const Value sum = SumAll(losses);
  op.Set(reduction == "sum" ? sum : sum / Where(Equal(total, 0), 1, total));
  op.Set(total, 1);
}

void LowerBceLoss(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value label = Target(op);
  const Value negative = (label - 1) * Max(Log1p(-x), -100);
  // Paddle's gradient stays finite at 0 and 1.
  op.Set(WithGradientOf(negative - label * Max(Log(x), -100), [&] {
    const Value error = x - label;
    return x * StopGradient(error / Max((1 - x) * x, 1e-12));
  }));
}

void LowerLogLoss(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value label = Target(op);
  const double epsilon = op.Float("epsilon");
  const Value negative = (label - 1) * Log(1 - x + epsilon);
  op.Set(negative - label * Log(x + epsilon));
}

void LowerSigmoidCrossEntropy(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value label = Target(op);
  // Unlike a relu, the minimum gives the right gradient at 0.
  Value surprise = Log1p(Exp(-Abs(x))) - Min(x, 0);
  if (const std::optional<Value> weight = Weights(op, "pos_weight")) {
    surprise = surprise * *weight;  // Paddle has already applied the label.
  }
  const Value ignored =
      Equal(Unary("trunc", label), op.Float("ignore_index", -100));
  const Value losses = Where(ignored, 0, (1 - label) * x + surprise);
  op.Set(op.Bool("normalize")
             ? losses / Max(SumAll(Cast(Not(ignored), x.dtype())), 1e-5)
             : losses);
}

void LowerKlDivergence(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value label = Target(op);
  const Value is_used = Not(LessEqual(label, 0));
  const Value losses = op.Bool("log_target")
                           ? Exp(label) * (label - x)
                           : Where(is_used, label * (Log(label) - x), 0);
  const std::string_view reduction =
      op.Choice("reduction", {"mean", "batchmean", "sum", "none"});
  if (reduction == "none" || reduction == "sum") {
    op.Set(reduction == "none" ? losses : SumAll(losses));
    return;
  }
  const Value rows = AtLeastVector(x);
  op.Set(PerElement(SumAll(losses), rows,
                    AxisRange(0, reduction == "mean" ? rows.rank() : 1)));
}

void LowerHuberLoss(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value residual = op.Input("label") - x;
  const Value size = Abs(residual);
  const double delta = op.Float("delta", 1);
  const Value near = residual * residual * 0.5;
  op.Set(Where(LessEqual(size, delta), near, (size - delta / 2) * delta));
  op.Set(residual, 1);
}

void LowerLabelSmooth(PaddleOp& op) {
  const Value label = op.Input("x");
  const double epsilon = op.Float("epsilon");
  const std::optional<Value> given = Weights(op, "prior_dist");
  const Value prior = given
                          ? Reshape(*given, {label.dim(-1)})
                          : label.Like(1 / static_cast<double>(label.dim(-1)));
  const Value kept = label * (1 - epsilon);
  op.Set(kept + prior * epsilon);
}

}  // namespace

Value MeanCrossEntropy(Value scores, Value labels, int64_t axis,
                       bool use_softmax) {
  const Logarithms logs =
      use_softmax ? OfSoftmax(scores, axis) : OfProbabilities(scores, axis);
  if (IsFloat(labels.dtype())) {
    const Value losses = logs.SoftLoss(Cast(labels, scores.dtype()));
    return PerElement(SumAll(losses), losses, AxisRange(0, losses.rank()));
  }
  Shape rows = scores.shape();
  rows[axis] = 1;
  const Labels classes = ClassLabels(Reshape(labels, rows), kIgnoreIndex);
  const Value count = SumAll(Cast(Not(classes.ignored), scores.dtype()));
  const Value total = SumAll(logs.Loss(classes));
  return total / Max(count, 1);
}

Value MeanSquaredError(Value x, Value labels) {
  const Value error = x - Reshape(Cast(labels, x.dtype()), x.shape());
  return PerElement(SumAll(error * error), x, AxisRange(0, x.rank()));
}

std::vector<Lowering> LossLowerings() {
  return {
      {"cross_entropy_with_softmax(x label)",
       "softmax_with_cross_entropy(x=Logits) -> Softmax Loss",
       LowerSoftmaxCrossEntropy},
      {"", "cross_entropy,cross_entropy2 -> Y", LowerCrossEntropy},
      {"nll_loss(x label weight)", "nll_loss -> Out Total_weight",
       LowerNllLoss},
      {"bce_loss(x label)", "bce_loss", LowerBceLoss},
      {"log_loss(x label)", "log_loss(x=Predicted label=Labels) -> Loss",
       LowerLogLoss},
      {"sigmoid_cross_entropy_with_logits(x label pos_weight)",
       "sigmoid_cross_entropy_with_logits", LowerSigmoidCrossEntropy},
      {"kldiv_loss(x label)", "kldiv_loss(label=Target) -> Loss",
       LowerKlDivergence},
      {"huber_loss(x label)", "huber_loss(label=Y) -> Out Residual",
       LowerHuberLoss},
      {"label_smooth(x prior_dist)", "label_smooth", LowerLabelSmooth},
  };
}

}  // namespace regatta::ops::lowering
