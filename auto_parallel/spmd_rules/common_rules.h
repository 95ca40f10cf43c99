#ifndef REGATTA_AUTO_PARALLEL_SPMD_RULES_COMMON_RULES_H_
#define REGATTA_AUTO_PARALLEL_SPMD_RULES_COMMON_RULES_H_

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/spmd_rules/spmd_rule.h"
#include "framework/base/shape.h"

// The most used rules as functions, with Paddle's names and argument order.
// SpmdRule::Find has these and all the others.

namespace regatta {

absl::StatusOr<SpmdInfo> ElementwiseUnaryInferSpmd(const DistMetaTensor& x);
absl::StatusOr<SpmdInfo> ElementwiseBinaryInferSpmd(const DistMetaTensor& x,
                                                    const DistMetaTensor& y);

absl::StatusOr<SpmdInfo> MatmulInferSpmd(const DistMetaTensor& x,
                                         const DistMetaTensor& y,
                                         bool trans_x = false,
                                         bool trans_y = false);
absl::StatusOr<SpmdInfo> MatmulInferSpmdReverse(const DistMetaTensor& x,
                                                const DistMetaTensor& y,
                                                const DistMetaTensor& out,
                                                bool trans_x = false,
                                                bool trans_y = false);
absl::StatusOr<SpmdInfo> MatmulGradInferSpmd(const DistMetaTensor& x,
                                             const DistMetaTensor& y,
                                             const DistMetaTensor& out_grad,
                                             bool trans_x = false,
                                             bool trans_y = false);

absl::StatusOr<SpmdInfo> SoftmaxInferSpmd(const DistMetaTensor& x, int axis);
absl::StatusOr<SpmdInfo> SoftmaxInferSpmdReverse(const DistMetaTensor& x,
                                                 const DistMetaTensor& out,
                                                 int axis);
absl::StatusOr<SpmdInfo> SoftmaxGradInferSpmd(const DistMetaTensor& out,
                                              const DistMetaTensor& out_grad,
                                              int axis);

// A sum.
absl::StatusOr<SpmdInfo> ReductionInferSpmd(const DistMetaTensor& x,
                                            const Ints& axis, bool keep_dim);
absl::StatusOr<SpmdInfo> ReshapeInferSpmd(const DistMetaTensor& x,
                                          const Ints& shape);
absl::StatusOr<SpmdInfo> TransposeInferSpmd(const DistMetaTensor& x,
                                            const Ints& perm);
absl::StatusOr<SpmdInfo> ConcatInferSpmd(absl::Span<const DistMetaTensor> x,
                                         int axis);
absl::StatusOr<SpmdInfo> EmbeddingInferSpmd(const DistMetaTensor& x,
                                            const DistMetaTensor& weight);
absl::StatusOr<SpmdInfo> LayerNormInferSpmd(const DistMetaTensor& x,
                                            const DistMetaTensor& scale,
                                            const DistMetaTensor& bias,
                                            float epsilon, int begin_norm_axis);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_SPMD_RULES_COMMON_RULES_H_
