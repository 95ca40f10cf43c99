#ifndef REGATTA_RUNTIME_SESSION_BAD_ROWS_H_
#define REGATTA_RUNTIME_SESSION_BAD_ROWS_H_

// Finds the rows of the data that stopped a step.

#include <string>

#include "absl/functional/function_ref.h"
#include "runtime/session/batch.h"

namespace regatta {

// "rows 3, 17 of 'x'" for each array that has floats that are not finite, or
// nothing.
std::string DescribeRowsNotFinite(const Batch& batch);

// "row 17 of 'labels'", or "train.jsonl: line 18: 'labels'", for a batch that
// `fails`. It tries batches that repeat some of the rows, about as many as the
// batch's size has bits. The result is empty if no row fails on its own.
std::string DescribeFailingRow(const Batch& batch,
                               absl::FunctionRef<bool(const Batch&)> fails);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_BAD_ROWS_H_
