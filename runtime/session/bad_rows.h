#ifndef REGATTA_RUNTIME_SESSION_BAD_ROWS_H_
#define REGATTA_RUNTIME_SESSION_BAD_ROWS_H_

// Finds the rows of the data that stopped a step.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"

namespace regatta {

struct NamedBatch {
  std::vector<NamedTensor> arrays;
  std::vector<int64_t> rows;  // Where each of its rows is in the data.
};

// "rows 3, 17 of 'x'" for each array that has floats that are not finite, or
// nothing.
std::string DescribeRowsNotFinite(const NamedBatch& batch);

// "row 17 of 'labels'", for a batch that `fails`. It tries batches that repeat
// some of the rows, about as many as the batch's size has bits. The result is
// empty if no row fails on its own.
std::string DescribeFailingRow(
    const NamedBatch& batch,
    absl::FunctionRef<bool(absl::Span<const Tensor>)> fails);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_BAD_ROWS_H_
