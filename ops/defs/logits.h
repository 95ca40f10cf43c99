#ifndef REGATTA_OPS_DEFS_LOGITS_H_
#define REGATTA_OPS_DEFS_LOGITS_H_

#include <cstddef>
#include <string_view>

// What a cross-entropy needs of an output layer's logits, without storing them.
// The logits are `x weight + bias`, for x [rows..., H], a weight [H, classes]
// (or [classes, H] with `transpose_b`), and an optional bias [classes] as the
// last operand. x and the weight have one float dtype. If that is a half, the
// other floats may be float32, and the results for each row are. Those results,
// `labels` and `top` are [rows..., 1].
//
// logits_max(x, weight, labels, [bias]; [transpose_b])
//   Each row's largest logit. It has no gradient. It takes the labels only so
//   that they are at hand for the product.
// logits_sum_exp(x, weight, labels, top, [bias]; [transpose_b], [offset],
//                [extent])
//   Each row's sum of exp(logit - top), and its label's logit. `offset` and
//   `extent` are as for gather_elements.
// logits_sum_exp_grad(x, weight, labels, top, g_sum, g_picked, [bias]; wanted,
//                     [transpose_b], [offset], [extent])
//   `wanted` says of x, the weight and the bias whether its gradient is a
//   result.
//
// The first two are apart so that a split of the classes needs only a partial
// maximum and partial sums. They share one product (ops/rewrite/logits.h).

namespace regatta::ops {

inline constexpr std::string_view kLogitsMaxOp = "logits_max";
inline constexpr std::string_view kLogitsSumExpOp = "logits_sum_exp";
inline constexpr std::string_view kLogitsGradOp = "logits_sum_exp_grad";

// The index that the bias has among an op's operands, or 0 for any other op.
inline size_t LogitsBiasOperand(std::string_view type) {
  if (type == kLogitsMaxOp) return 3;
  if (type == kLogitsSumExpOp) return 4;
  return type == kLogitsGradOp ? 6 : 0;
}

inline bool IsLogitsOp(std::string_view type) {
  return LogitsBiasOperand(type) != 0;
}

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_LOGITS_H_
