#ifndef REGATTA_OPS_DECODE_TOKEN_AXES_H_
#define REGATTA_OPS_DECODE_TOKEN_AXES_H_

#include <cstdint>
#include <optional>

#include "framework/base/shape.h"
#include "ops/defs/signature.h"

// Where the batch's rows and the sequence's positions lie in a tensor, and how
// an op's factors carry them from one tensor to another.

namespace regatta::ops {

// A part of a tensor's dimension, or of an op's factor. With (B T D) flattened
// into dimension 0, T is {.index = 0, .stride = D}.
struct SubAxis {
  int index = 0;
  int64_t stride = 1;

  auto operator<=>(const SubAxis&) const = default;
};

struct TokenAxes {
  std::optional<SubAxis> rows;  // A batch of one row has none.
  std::optional<SubAxis> positions;

  auto operator<=>(const TokenAxes&) const = default;
};

struct TokenCounts {
  int64_t rows = 1;
  int64_t positions = 1;
};

// `axes` of a tensor as parts of the op's factors. Nothing unless each lies
// within one factor, along which the op treats all indices alike and apart.
std::optional<TokenAxes> ToFactors(const Signature& signature,
                                   const TensorFactors& tensor,
                                   const TokenAxes& axes, TokenCounts counts);

// The reverse, for those of `factors` that the tensor has.
TokenAxes FromFactors(const Signature& signature, const TensorFactors& tensor,
                      const TokenAxes& factors);

// `sizes`, of dimensions or factors, with other counts along `axes`.
Shape Resized(Shape sizes, const TokenAxes& axes, TokenCounts from,
              TokenCounts to);

// A shape in which the rows and the positions are dimensions of their own.
struct CutShape {
  Shape shape;
  int rows = -1;
  int positions = -1;
};
CutShape CutAtTokens(const Shape& shape, const TokenAxes& axes,
                     TokenCounts counts);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DECODE_TOKEN_AXES_H_
