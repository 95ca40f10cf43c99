#ifndef REGATTA_OPS_PASSES_DIAGONALS_H_
#define REGATTA_OPS_PASSES_DIAGONALS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "ir/core/function.h"
#include "ops/passes/definitions.h"

// What a mask holds, in time and memory that are linear in its side.

namespace regatta::ops {

// The diagonals from `first` to `last`. Element [i,j] is on diagonal j - i.
struct DiagonalRange {
  bool Has(int64_t diagonal) const {
    return first <= diagonal && diagonal <= last;
  }
  bool operator==(const DiagonalRange&) const = default;

  int64_t first = 0;
  int64_t last = 0;
};

// What is known of a value, broadcast to matrices of `rows` by `columns`: in
// all of them, element [i,j] is `slope * i + At(j - i)`. The slope is 0 but
// for indices.
struct Diagonals {
  // With nothing known.
  Diagonals(int64_t rows, int64_t columns)
      : range{1 - rows, columns - 1}, numbers(rows + columns - 1) {}

  std::optional<double>& At(int64_t diagonal) {
    return numbers[diagonal - range.first];
  }
  const std::optional<double>& At(int64_t diagonal) const {
    return numbers[diagonal - range.first];
  }

  // The one number that all elements on `some` diagonals have.
  std::optional<double> NumberOn(DiagonalRange some) const;

  DiagonalRange range;
  std::vector<std::optional<double>> numbers;
  int64_t slope = 0;
};

class DiagonalFinder {
 public:
  explicit DiagonalFinder(Definitions& definitions)
      : definitions_(definitions) {}

  // The value's last two sizes are `rows` and `columns`, or 1. The result lasts
  // as long as the finder.
  const Diagonals& Of(ir::ValueId value, int64_t rows, int64_t columns);

 private:
  Diagonals Compute(const ir::Op& op, int64_t rows, int64_t columns);
  Diagonals OfSlice(const ir::Op& op, int64_t rows, int64_t columns);
  Diagonals OfTranspose(const ir::Op& op, int64_t rows, int64_t columns);
  Diagonals OfElementwise(const ir::Op& op, int64_t rows, int64_t columns);

  Definitions& definitions_;
  std::map<std::tuple<ir::ValueId, int64_t, int64_t>, Diagonals> found_;
  int depth_ = 0;
};

}  // namespace regatta::ops

#endif  // REGATTA_OPS_PASSES_DIAGONALS_H_
