#ifndef REGATTA_FRAMEWORK_IO_ARRAY_ROWS_H_
#define REGATTA_FRAMEWORK_IO_ARRAY_ROWS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"

namespace regatta {

class MappedFile;

// An array that may be larger than memory, read a few rows at a time.
struct ArrayRows {
  // As the user knows them: "uint16", and "uint16[8x128]".
  std::string DtypeName() const;
  std::string Describe() const;

  TensorType type;

  // A copy of these rows, each of which is below `type.shape[0]`. Not for an
  // array of rank 0, nor for several threads at once.
  std::function<absl::StatusOr<Tensor>(absl::Span<const int64_t> rows)> read;

  // All of it, which may share the elements.
  std::function<absl::StatusOr<Tensor>()> read_all;

  // Set if it is stored in a dtype that DataType lacks, and widened.
  std::string stored_dtype;
};

// Fetches `count` bytes from `offset` on.
using ReadBytesAt =
    std::function<absl::Status(int64_t offset, void* into, int64_t count)>;

// The rows of a row-major array, whose elements `read` fetches.
ArrayRows RowsOf(const TensorType& type, const ReadBytesAt& read);

// Shares the tensor's elements.
ArrayRows RowsOf(const Tensor& tensor);

// `array`, with `change` applied to whatever is read. That gives it `type`.
ArrayRows Transformed(
    const ArrayRows& array, const TensorType& type,
    const std::function<absl::StatusOr<Tensor>(Tensor)>& change);

// `array`, which reads from `file`. Its reads fail once that is rewritten.
ArrayRows WhileUnchanged(ArrayRows array,
                         const std::shared_ptr<const MappedFile>& file);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_ARRAY_ROWS_H_
