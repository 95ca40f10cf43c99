#ifndef REGATTA_OPS_DEFS_SIGNATURES_H_
#define REGATTA_OPS_DEFS_SIGNATURES_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "ops/defs/signature.h"

// The signatures that many ops share, from plain shapes. Callers have checked
// that shapes fit together and that axes are in [0, rank). None of these sets
// Signature::linear, which depends on the op.

namespace regatta::ops {

using Sizes = absl::Span<const int64_t>;

// The shape that NumPy broadcasts `shapes` to, if they fit together.
std::optional<Shape> BroadcastShapes(absl::Span<const Shape> shapes);

// Adds one new factor for each dimension of `shape`, and returns them.
TensorFactors AddFactors(Signature& signature, Sizes shape,
                         FactorKind kind = FactorKind::kParallel);

// The factors of a tensor of shape `shape` that is broadcast to a tensor of
// shape `full_shape` with the factors `full`. A stretched dimension has none.
TensorFactors BroadcastFactors(Sizes shape, Sizes full_shape,
                               const TensorFactors& full);

// Nothing may be split.
Signature WholeSignature(absl::Span<const Shape> operands,
                         absl::Span<const Shape> results);

// The operands are broadcast to `result`, whose dimension d is factor d.
Signature ElementwiseSignature(absl::Span<const Shape> operands, Sizes result);

// All tensors have one rank. They are whole along `axes`, where their sizes may
// differ, and correspond elsewhere, as for softmax, top_k and pad.
Signature WholeAlongSignature(absl::Span<const Shape> operands,
                              absl::Span<const Shape> results, Sizes axes);

// Dimension d of `shape` is factor d, which is of kind `kind` if it is in
// `axes`. The result lacks those dimensions, or has size 1 there.
Signature ReduceSignature(Sizes shape, Sizes axes, bool keep_dims,
                          FactorKind kind);

// As numpy.matmul: batch dimensions broadcast, and an operand of rank 1 is a
// vector, whose `transpose` is ignored.
Signature MatmulSignature(Sizes a, Sizes b, bool transpose_a, bool transpose_b);

// Result dimension i is dimension `perm[i]` of `shape`.
Signature TransposeSignature(Sizes shape, Sizes perm);

// Factors correspond as far as they can, and the rest are whole. 6x4 -> 4x6 is
// ((2 3) (2 2)) -> ((2 2) (3 2)), which share the first 2 and the last.
// Dimensions of size 1 have no factor. Without elements, all is whole.
Signature ReshapeSignature(Sizes from, Sizes to);

// The size of the blocks that a slice of one dimension takes or leaves
// entirely: the gcd of `dim_size`, `start` and `size`, or 1 if it has steps or
// is empty.
int64_t SliceBlock(int64_t dim_size, int64_t start, int64_t size, int64_t step);

// A sliced dimension is (blocks, block), where only the block may be split.
Signature SliceSignature(Sizes shape, Sizes starts, Sizes sizes, Sizes steps);

// Likewise along `axis`, with the gcd of the operands' sizes as the block.
// Swapping `operands` and `results` gives the signature of a split.
Signature ConcatSignature(absl::Span<const Shape> operands, int axis);

// Operands are the table and the indices. Dimension d of the table is factor d.
// The gathered one is of kind `kind`, and contiguous.
Signature GatherSignature(Sizes table, Sizes indices, int axis,
                          FactorKind kind);
Signature GatherElementsSignature(Sizes x, Sizes indices, int axis,
                                  FactorKind kind);

// For an op that only moves the elements of `operands`: it commutes with sum,
// max and min, though bools have no sum.
std::vector<Linearity> MovementLinearity(DataType dtype,
                                         absl::Span<const int> operands);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_SIGNATURES_H_
