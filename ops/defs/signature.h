#ifndef REGATTA_OPS_DEFS_SIGNATURE_H_
#define REGATTA_OPS_DEFS_SIGNATURE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "framework/base/data_type.h"

namespace regatta::ops {

// What splitting a factor means.
enum class FactorKind : uint8_t {
  kParallel,  // Each rank computes its own part.
  kWhole,     // It must not be split.
  kSum,       // A result that lacks the factor is left as a partial sum,
  kMax,       // a partial maximum
  kMin,       // or a partial minimum.
};

// Result index `i` reads the `extent` operand indices that start at
// `i * stride - pad_before`; those outside [0, input_size) are padding.
struct Window {
  int64_t input_size = 0;
  int64_t extent = 1;
  int64_t stride = 1;
  int64_t pad_before = 0;

  bool operator==(const Window&) const = default;
};

// One loop of an op, as a letter is in an einsum.
struct Factor {
  int64_t size = 1;
  FactorKind kind = FactorKind::kParallel;

  // A shard must be one run of indices, because the op needs its offset.
  bool contiguous = false;

  // Set for the image dimensions of convolution and pooling. Such a factor is
  // contiguous and alone in its dimension, and operand 0 gets a halo.
  std::optional<Window> window;

  bool operator==(const Factor&) const = default;
};

// The factors whose product is one dimension, major to minor, as indices into
// Signature::factors. A dimension with none has size 1 and is never split.
using DimFactors = absl::InlinedVector<int, 2>;
using TensorFactors = std::vector<DimFactors>;

// The op commutes with `reduction` when exactly these operands are partial:
// add has {kSum, {0, 1}}; mul has {kSum, {0}} and {kSum, {1}}; exp has none.
struct Linearity {
  Reduction reduction = Reduction::kSum;
  absl::InlinedVector<int, 2> operands;

  bool operator==(const Linearity&) const = default;
};

// Which dimensions of an op's tensors correspond. Everything about how the op
// can be split is derived from this. A factor appears at most once in a tensor.
//
//   matmul    (b i k), (b k j) -> (b i j)    k: sum
//   reshape   ((i j) k)        -> (i (j k))
//   slice     ((s j))          -> ((t j))    s, t: whole
struct Signature {
  int AddFactor(int64_t size, FactorKind kind = FactorKind::kParallel);

  // The notation above.
  std::string ToString() const;

  bool operator==(const Signature&) const = default;

  std::vector<Factor> factors;
  std::vector<TensorFactors> operands;
  std::vector<TensorFactors> results;
  std::vector<Linearity> linear;
};

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_SIGNATURE_H_
