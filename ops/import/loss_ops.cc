#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "framework/base/data_type.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {
namespace {

// Class labels, of which some may be `ignore_index`.
struct Labels {
  Value ignored;
  Value classes;  // With class 0 for the ignored ones.
};

Labels ReadLabels(PaddleOp& op, Value labels) {
  labels = Cast(labels, DataType::kInt64);
  const Value ignored =
      Equal(labels, op.Number("ignore_index", DataType::kInt64, -100));
  return {ignored, Where(ignored, 0, labels)};
}

// The loss from logarithms that are `scores - offset`. It keeps the axis.
Value CrossEntropy(PaddleOp& op, Value scores, Operand offset, int64_t axis) {
  Value label = op.Input("label");
  if (op.Bool("soft_label")) {
    op.Ignore({"ignore_index"});
    // A class that has no weight adds nothing, however unlikely it is.
    return Sum(Where(Equal(label, 0), 0, label * (offset - scores)), {axis});
  }
  if (label.rank() < scores.rank()) label = Unsqueeze(label, axis);
  const Labels labels = ReadLabels(op, label);
  return Where(labels.ignored, 0,
               offset - GatherElements(scores, labels.classes, axis));
}

// Paddle bounds the logarithm of a probability of 0.
Value BoundedLog(Value probabilities) { return Max(Log(probabilities), -1e20); }

// A split of the classes needs only a partial maximum and partial sums.
void LowerSoftmaxCrossEntropy(PaddleOp& op) {
  op.Ignore({"numeric_stable_mode"});  // It always is.
  const Value x = op.Input("x");
  const int64_t axis = op.Axis("axis", x.rank(), -1);
  if (!op.Bool("use_softmax", true)) {
    op.Set(x);
    op.Set(CrossEntropy(op, BoundedLog(x), 0, axis), 1);
    return;
  }
  const Value shifted = x - Reduce("reduce_max", x, {axis});
  const Value powers = Exp(shifted);
  const Value total = Sum(powers, {axis});
  if (op.Needs(0)) op.Set(powers / total);
  op.Set(CrossEntropy(op, shifted, Log(total), axis), 1);
}

void LowerCrossEntropy(PaddleOp& op) {
  const Value x = op.Input("x");
  op.Set(CrossEntropy(op, BoundedLog(x), 0, x.rank() - 1));
}

void LowerNllLoss(PaddleOp& op) {
  const Value x = op.Input("x");
  const Labels labels = ReadLabels(op, op.Input("label"));
  const std::optional<Value> table = op.OptionalInput("weight");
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
  const Value label = op.Input("label");
  const Value negative = (label - 1) * Max(Log1p(-x), -100);
  op.Set(negative - label * Max(Log(x), -100));
}

void LowerLogLoss(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value label = op.Input("label");
  const double epsilon = op.Float("epsilon");
  const Value negative = (label - 1) * Log(1 - x + epsilon);
  op.Set(negative - label * Log(x + epsilon));
}

void LowerSigmoidCrossEntropy(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value label = op.Input("label");
  Value surprise = Log1p(Exp(-Abs(x))) + Relu(-x);
  if (const std::optional<Value> weight = op.OptionalInput("pos_weight")) {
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
  const Value label = op.Input("label");
  const Value losses = op.Bool("log_target") ? Exp(label) * (label - x)
                                             : Where(LessEqual(label, 0), 0,
                                                     label * (Log(label) - x));
  const std::string_view reduction =
      op.Choice("reduction", {"mean", "batchmean", "sum", "none"});
  int64_t count = 1;
  if (reduction == "mean") count = x.num_elements();
  if (reduction == "batchmean") count = AtLeastVector(x).dim(0);
  op.Set(reduction == "none" ? losses
                             : SumAll(losses) / static_cast<double>(count));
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
  const std::optional<Value> given = op.OptionalInput("prior_dist");
  const Value prior = given
                          ? Reshape(*given, {label.dim(-1)})
                          : label.Like(1 / static_cast<double>(label.dim(-1)));
  const Value kept = label * (1 - epsilon);
  op.Set(kept + prior * epsilon);
}

}  // namespace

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
