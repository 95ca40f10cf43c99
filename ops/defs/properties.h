#ifndef REGATTA_OPS_DEFS_PROPERTIES_H_
#define REGATTA_OPS_DEFS_PROPERTIES_H_

#include <cstdint>

// What passes, planners and runtimes may assume of an op, in place of knowing
// its name. The defaults promise nothing.

namespace regatta::ops {

// How the result's elements come from the operands', and so how the op fuses.
// All kinds but the first have one result.
enum class OpKind : uint8_t {
  kOpaque,       // It needs a kernel of its own.
  kConstant,     // The attribute "value".
  kAlias,        // The operand's bytes, perhaps in another shape.
  kView,         // The operand's elements, at strides that the attributes fix.
  kJoin,         // Each operand, whole, as a box within the result.
  kGather,       // The elements of operand 0 that operand 1 picks.
  kCast,         // The operand's elements in another dtype.
  kElementwise,  // Each from the broadcast operands' elements in its place.
  kReduction,    // The operand's elements, combined along "axes".
};

// The dtypes of results for which the kernel compiler has an op's arithmetic.
enum class FusedTypes : uint8_t { kAll, kFloats, kNotFloats };

// How operand 1 indexes operand 0 along "axis", to read or to update it.
enum class Picks : uint8_t {
  kNothing,
  kRows,      // An index stands for a whole slice, as in an embedding.
  kElements,  // Each element has an index of its own.
};

// What an op computes in when a model is lowered to 16-bit floats.
enum class Precision : uint8_t {
  kFloat32,  // It reads and gives float32, as a sum or an exponential must.
  kFollows,  // The dtype of its operands.
  kFollowsFirst,  // Float32, rounded to the dtype of operand 0.
  kHalf,          // Halves, which make a product faster.
};

// What a rounding error in an operand does to the result.
enum class Sensitivity : uint8_t {
  kUnknown,
  kSmooth,    // It stays about as large.
  kPeriodic,  // The absolute error counts, however large the operand is.
  kRounds,    // The same, and the result jumps at whole numbers or multiples.
  kCompares,  // It can flip the result where operands are close.
};

// Which values of the operands fail the run.
enum class Failure : uint8_t {
  kUnknown,  // Any might. A core op that names no failure has none.
  kNone,
  kIndexOutOfRange,
  kDivisionByZero,  // Of integers.
};

struct OpProperties {
  // The kernel compiler knows only the core ops, so any other is opaque.
  OpKind kind = OpKind::kOpaque;
  FusedTypes fused_types = FusedTypes::kAll;
  Picks picks = Picks::kNothing;

  Precision precision = Precision::kFloat32;
  Sensitivity sensitivity = Sensitivity::kUnknown;

  // About how many vector instructions it takes for each element of its first
  // operand or result, whichever is larger. An op with `flops` is priced by
  // them.
  double operations = 8;

  Failure failure = Failure::kUnknown;

  // No element of the result falls when one of an operand grows.
  bool is_monotonic = false;

  // It has no pole: with finite operands, a gradient of zero stays zero.
  bool is_regular = false;

  // No gradient passes through it.
  bool stops_gradient = false;
};

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_PROPERTIES_H_
