#include "auto_parallel/spmd_rules/common_rules.h"

#include <string_view>

#include "framework/base/status_macros.h"

namespace regatta {
namespace {

absl::StatusOr<SpmdInfo> Forward(std::string_view name,
                                 absl::Span<const DistMetaTensor> inputs,
                                 const ir::Attrs& attrs) {
  REGATTA_ASSIGN_OR_RETURN(const SpmdRule rule, SpmdRule::Find(name));
  return rule.InferForward(inputs, attrs);
}

absl::StatusOr<SpmdInfo> Reverse(std::string_view name,
                                 absl::Span<const DistMetaTensor> inputs,
                                 const DistMetaTensor& output,
                                 const ir::Attrs& attrs) {
  REGATTA_ASSIGN_OR_RETURN(const SpmdRule rule, SpmdRule::Find(name));
  return rule.InferReverse(inputs, {output}, attrs);
}

}  // namespace

absl::StatusOr<SpmdInfo> ElementwiseUnaryInferSpmd(const DistMetaTensor& x) {
  return Forward("elementwise_unary", {x}, {});
}

absl::StatusOr<SpmdInfo> ElementwiseBinaryInferSpmd(const DistMetaTensor& x,
                                                    const DistMetaTensor& y) {
  return Forward("elementwise_binary", {x, y}, {});
}

absl::StatusOr<SpmdInfo> MatmulInferSpmd(const DistMetaTensor& x,
                                         const DistMetaTensor& y, bool trans_x,
                                         bool trans_y) {
  return Forward("matmul", {x, y},
                 {{"trans_x", trans_x}, {"trans_y", trans_y}});
}

absl::StatusOr<SpmdInfo> MatmulInferSpmdReverse(const DistMetaTensor& x,
                                                const DistMetaTensor& y,
                                                const DistMetaTensor& out,
                                                bool trans_x, bool trans_y) {
  return Reverse("matmul", {x, y}, out,
                 {{"trans_x", trans_x}, {"trans_y", trans_y}});
}

absl::StatusOr<SpmdInfo> MatmulGradInferSpmd(const DistMetaTensor& x,
                                             const DistMetaTensor& y,
                                             const DistMetaTensor& out_grad,
                                             bool trans_x, bool trans_y) {
  return Forward("matmul_grad", {x, y, out_grad},
                 {{"trans_x", trans_x}, {"trans_y", trans_y}});
}

absl::StatusOr<SpmdInfo> SoftmaxInferSpmd(const DistMetaTensor& x, int axis) {
  return Forward("softmax", {x}, {{"axis", axis}});
}

absl::StatusOr<SpmdInfo> SoftmaxInferSpmdReverse(const DistMetaTensor& x,
                                                 const DistMetaTensor& out,
                                                 int axis) {
  return Reverse("softmax", {x}, out, {{"axis", axis}});
}

absl::StatusOr<SpmdInfo> SoftmaxGradInferSpmd(const DistMetaTensor& out,
                                              const DistMetaTensor& out_grad,
                                              int axis) {
  return Forward("softmax_grad", {out, out_grad}, {{"axis", axis}});
}

absl::StatusOr<SpmdInfo> ReductionInferSpmd(const DistMetaTensor& x,
                                            const Ints& axis, bool keep_dim) {
  return Forward("sum", {x}, {{"axis", axis}, {"keepdim", keep_dim}});
}

absl::StatusOr<SpmdInfo> ReshapeInferSpmd(const DistMetaTensor& x,
                                          const Ints& shape) {
  return Forward("reshape", {x}, {{"shape", shape}});
}

absl::StatusOr<SpmdInfo> TransposeInferSpmd(const DistMetaTensor& x,
                                            const Ints& perm) {
  return Forward("transpose", {x}, {{"perm", perm}});
}

absl::StatusOr<SpmdInfo> ConcatInferSpmd(absl::Span<const DistMetaTensor> x,
                                         int axis) {
  return Forward("concat", x, {{"axis", axis}});
}

absl::StatusOr<SpmdInfo> EmbeddingInferSpmd(const DistMetaTensor& x,
                                            const DistMetaTensor& weight) {
  return Forward("embedding", {x, weight}, {});
}

absl::StatusOr<SpmdInfo> LayerNormInferSpmd(const DistMetaTensor& x,
                                            const DistMetaTensor& scale,
                                            const DistMetaTensor& bias,
                                            float epsilon,
                                            int begin_norm_axis) {
  return Forward("layer_norm", {x, scale, bias},
                 {{"epsilon", epsilon}, {"begin_norm_axis", begin_norm_axis}});
}

}  // namespace regatta
