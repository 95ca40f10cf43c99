#ifndef REGATTA_OPS_DEFS_CORE_OPS_H_
#define REGATTA_OPS_DEFS_CORE_OPS_H_

#include <vector>

#include "ops/defs/op_def.h"

// The core ops, to which all of Paddle's ops are lowered.
//
// Below, `op(operands; attributes)`. An attribute in [brackets] may be left
// out and then reads as zero or false. Axes, sizes and pads are never negative,
// and a list has one entry for each dimension unless it says otherwise. Ops
// have one result, of operand 0's dtype, unless they say otherwise. Any tensor
// may be empty. An attribute that an op does not list is refused.
//
// "Floats" are float32 and float64, "integers" are uint8, int32 and int64, and
// "numbers" are both. Integer overflow wraps. Indices are int32 or int64.

namespace regatta::ops {

// neg abs sign relu (x)         numbers; sign keeps a NaN, and relu(NaN) is 0
// floor ceil round trunc (x)    numbers; round takes halves to the even side
// exp expm1 log log1p sqrt rsqrt sin cos tan asin acos atan tanh erf sigmoid
//   (x)                         floats
// gelu(x; [approximate])        floats; by tanh if approximate, or else by erf
// not(x)                        bool, or bitwise on integers
// is_nan(x) -> bool             numbers
// cast(x; dtype) -> dtype       bool and numbers. To bool is `x != 0`. A float
//   goes towards zero; NaN or a value out of range gives the lowest int32 or
//   int64, and uint8 is the low byte of the int32.
std::vector<OpDef> UnaryOps();

// Operands have equal dtypes, and broadcast as in NumPy.
//
// add sub mul (a, b)            numbers
// div(a, b)                     numbers; integers go towards zero
// floor_div mod (a, b)          numbers; as in Python, mod has the sign of b.
//   For all three, an integer division by zero fails the run.
// pow(a, b)                     numbers; an integer to a negative power goes
//   towards zero
// atan2(a, b)                   floats
// max min (a, b)                bool and numbers; a NaN on either side is kept
// and or xor (a, b)             bool, or bitwise on integers
// equal less less_equal (a, b) -> bool       bool and numbers
// select(condition, a, b; [assigns])    a where the bool condition holds, or
//   else b. With `assigns`, a has no gradient at all if it holds nowhere.
std::vector<OpDef> BinaryOps();

// These move elements of any dtype.
//
// constant(; value)             `value` is a Tensor
// reshape(x; shape)             the same elements in row-major order
// transpose(x; perm)            result dimension i is x's dimension perm[i]
// broadcast(x; shape)           as in NumPy: aligned at the last dimension
// slice(x; starts, sizes, steps)    result[i] = x[start + i * step]; steps >= 1
// concat(x...; axis)            one or more operands
// pad(x; before, after, [value])    bool and numbers; `value` is a float or an
//   integer, and is cast to x's dtype
std::vector<OpDef> MovementOps();

// `axes` lists distinct dimensions in any order; if it is empty, nothing is
// reduced. With `keep_dims` they stay, with size 1.
//
// reduce_sum reduce_prod (x; axes, [keep_dims])    numbers; 0 or 1 if empty
// reduce_max reduce_min (x; axes, [keep_dims])     bool and numbers. A NaN is
//   kept. Over no elements they give an infinity, or the dtype's last value.
std::vector<OpDef> ReduceOps();

// These work along one axis, which is never split.
//
// arg_max arg_min (x; axis, [keep_dims]) -> int64    bool and numbers; the
//   first of equals. NaNs are passed over. The axis is not empty.
// cumsum(x; axis, [exclusive], [reverse])            numbers
// top_k(x; axis, k, [smallest]) -> values, int64 indices    bool and numbers;
//   the k largest (or smallest) from the best down. Equals keep their order,
//   and NaN is above all numbers. With k the axis's size, this sorts.
std::vector<OpDef> ScanOps();

// An index outside [0, size) fails the run. With `from_end`, one in [-size, 0)
// counts from the end.
//
// gather(table, indices; axis, [from_end], [offset], [extent])
//   The result is table.shape[:axis] + indices.shape + table.shape[axis+1:].
// gather_elements(x, indices; axis, [from_end], [offset], [extent])
//   For axis 1, result[i,j,k] = x[i, indices[i,j,k], k]. The operands have the
//   same shape except along the axis.
//
// Only `localize` sets `offset` and `extent`. If `extent` is not 0, operand 0
// is the rows from `offset` on of `extent` rows in all. Indices refer to all
// the rows, and those that are elsewhere give zero.
//
// scatter(x, indices, updates; axis, mode, [from_end])
// scatter_elements(x, indices, updates; axis, mode, [from_end])
//   A copy of x. `updates` has the shape that gather (or gather_elements) of x
//   and `indices` would have, and goes to where that would read, in row-major
//   order. `mode` is "overwrite" (the last one wins), "add", "mul", "max" or
//   "min".
std::vector<OpDef> IndexOps();

// matmul(a, b; [transpose_a], [transpose_b])    numbers. Ranks are 2 or more;
//   all but the last two dimensions broadcast.
std::vector<OpDef> MatmulOps();

// Floats, laid out as batch, channels and 1 to 3 image dimensions. Lists have
// one entry for each image dimension. Padding may be wider than the window.
// With extent = (window - 1) * dilation + 1, conv and pool give
// (size + pad_before + pad_after - extent) / stride + 1 results, rounded down.
//
// conv(x, w; strides, dilations, pads_before, pads_after, groups)
//   x is [N, C, ...] and w is [O, C / groups, window...]. There is no bias.
// conv_transpose(x, w; strides, dilations, pads_before, pads_after,
//                [output_padding], groups)
//   w is [C, O / groups, window...]. An image dimension of the result is
//   (size - 1) * stride + extent - pad_before - pad_after + output_padding.
std::vector<OpDef> ConvOps();

// pool(x; mode, window, strides, pads_before, pads_after, [counted_before],
//      [counted_after])
//   "max" starts from the lowest finite value, skips padding and keeps a NaN.
//   "avg" divides the sum by the number of the window's positions that lie in
//   [-counted_before, size + counted_after), and is 0 if there are none. The
//   counted padding is at most the padding.
//
//   For Paddle's ceil_mode, raise pads_after until the last window fits. For
//   its exclusive=true, leave the counted lists out. For exclusive=false, set
//   them to Paddle's own padding, without what ceil_mode added.
std::vector<OpDef> PoolOps();

// Floats.
//
// softmax(x; axis)
// layer_norm(x, scale, bias; begin_axis, epsilon)
//   Normalises the dimensions from `begin_axis` on. Scale and bias have the
//   shape of those dimensions.
// batch_norm(x, scale, bias, mean, variance; epsilon, [batch_statistics])
//   (x - mean) / sqrt(variance + epsilon) * scale + bias. x is [N, C, ...], of
//   rank 2 or more, and the others are [C]. `batch_statistics` only tells the
//   gradient that the mean and the biased variance are those of x itself.
std::vector<OpDef> NormOps();

// random_uniform(positions...; seed, dtype) -> dtype, a float in [0, 1)
//   Operand d is an int64 vector as long as the result's dimension d, usually
//   index * stride. Element [i,j] is a hash of the seed and of the counter
//   positions0[i] + positions1[j], so every split gives the same numbers.
std::vector<OpDef> RandomOps();

// The ops of a backward pass, on floats. `g` is the gradient of the forward
// op's result, and the attributes are that op's.
//
// stop_gradient(x)              x itself; no gradient passes through it
// softmax_grad(y, g; axis)      y * (g - sum(y * g)), where y is the softmax
// layer_norm_grad(x, scale, g; begin_axis, epsilon)       the gradient of x
// layer_norm_scale_grad(x, g; begin_axis, epsilon)
//   g times the normalised x, summed over the dimensions before `begin_axis`.
// matmul_weight_grad(a, b)      [..., K] and [..., N] give [K, N]: one product
//   of the transposed a and b, with all leading dimensions as their rows.
std::vector<OpDef> BackwardOps();

// gather_grad(indices, g; axis, size, [from_end], [offset], [extent])
// gather_elements_grad(indices, g; axis, size, [from_end], [offset], [extent])
//   Zeros shaped as the table, which has `size` rows along the axis, with g
//   added where the gather read. `offset` and `extent` are as for gather: an
//   index of a row that is elsewhere adds nothing.
std::vector<OpDef> IndexBackwardOps();

// conv_weight_grad(x, g; window, strides, dilations, pads_before, pads_after,
//                  groups) -> [O, C / groups, window...]
//   The gradient of conv's x is a conv_transpose, and the other way round.
std::vector<OpDef> ConvBackwardOps();

// max_pool_grad(x, g; mode, window, ...)
//   Each window's g goes to its first maximum in row-major order.
// avg_pool_grad(g; image, mode, window, ...)
//   `image` holds the image dimensions of the pool's x.
std::vector<OpDef> PoolBackwardOps();

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_CORE_OPS_H_
