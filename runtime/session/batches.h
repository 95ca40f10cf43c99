#ifndef REGATTA_RUNTIME_SESSION_BATCHES_H_
#define REGATTA_RUNTIME_SESSION_BATCHES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "framework/io/dataset.h"
#include "framework/io/model.h"

namespace regatta {

// The order in which rows are taken, epoch after epoch. It has no state, so a
// count of rows is all that a run needs to go on from any point.
struct RowOrder {
  bool shuffle = false;  // Anew for each epoch.
  uint64_t seed = 0;
};

// The row, below `rows`, that follows the first `taken`. Checkpoints depend on
// this never changing.
int64_t RowAfter(int64_t taken, int64_t rows, const RowOrder& order);

// The arrays of a data set that a step reads.
class Batches {
 public:
  // All `inputs` have the batch as their first size. The data is converted to
  // their dtypes as it is read; see FitArray.
  static absl::StatusOr<Batches> Create(const Dataset& data,
                                        absl::Span<const ModelTensor> inputs,
                                        const RowOrder& order);

  int64_t rows() const { return columns_[0].array.type.shape[0]; }
  int64_t batch() const { return columns_[0].input.type.shape[0]; }

  // The inputs for the batch that follows `taken` rows.
  absl::StatusOr<std::vector<Tensor>> After(int64_t taken) const;

  // Of all that the steps can see, however it is stored. It reads every row.
  absl::StatusOr<std::string> Fingerprint() const;

 private:
  struct Column {
    ModelTensor input;
    ArrayRows array;
  };

  absl::StatusOr<Tensor> Read(const Column& column,
                              absl::Span<const int64_t> rows) const;

  std::string name_;
  std::vector<Column> columns_;
  RowOrder order_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_BATCHES_H_
