#include "framework/io/array_rows.h"

#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"

namespace regatta {
namespace {

absl::StatusOr<Tensor> ReadRows(TensorType type, const ReadBytesAt& read,
                                absl::Span<const int64_t> rows) {
  type.shape[0] = 1;
  const int64_t row_bytes = type.byte_size();
  type.shape[0] = std::ssize(rows);
  Tensor result(std::move(type));
  if (row_bytes == 0) return result;
  // Neighbouring rows are read together.
  for (size_t first = 0, end = 1; first < rows.size(); first = end++) {
    while (end < rows.size() && rows[end] == rows[end - 1] + 1) ++end;
    REGATTA_RETURN_IF_ERROR(read(rows[first] * row_bytes,
                                 result.bytes() + first * row_bytes,
                                 (end - first) * row_bytes));
  }
  return result;
}

}  // namespace

std::string ArrayRows::DtypeName() const {
  return stored_dtype.empty() ? std::string(DataTypeName(type.dtype))
                              : stored_dtype;
}

std::string ArrayRows::Describe() const {
  return absl::StrCat(DtypeName(), "[",
                      type.rank() == 0 ? "" : ShapeToString(type.shape), "]");
}

ArrayRows RowsOf(const TensorType& type, const ReadBytesAt& read) {
  return {type,
          [type, read](absl::Span<const int64_t> rows) {
            return ReadRows(type, read, rows);
          },
          [type, read]() -> absl::StatusOr<Tensor> {
            Tensor all(type);
            if (all.byte_size() == 0) return all;
            REGATTA_RETURN_IF_ERROR(read(0, all.bytes(), all.byte_size()));
            return all;
          }};
}

ArrayRows RowsOf(const Tensor& tensor) {
  ArrayRows array = RowsOf(tensor.type(),
                           [tensor](int64_t offset, void* into, int64_t count) {
                             std::memcpy(into, tensor.bytes() + offset, count);
                             return absl::OkStatus();
                           });
  array.read_all = [tensor] { return tensor; };
  return array;
}

ArrayRows Transformed(
    const ArrayRows& array, const TensorType& type,
    const std::function<absl::StatusOr<Tensor>(Tensor)>& change) {
  const auto apply = [change](absl::StatusOr<Tensor> tensor) {
    return tensor.ok() ? change(*std::move(tensor)) : tensor;
  };
  return {type,
          [apply, read = array.read](absl::Span<const int64_t> rows) {
            return apply(read(rows));
          },
          [apply, read_all = array.read_all] { return apply(read_all()); },
          array.stored_dtype};
}

ArrayRows WhileUnchanged(ArrayRows array,
                         const std::shared_ptr<const MappedFile>& file) {
  const auto checked = [&file](const auto& read) {
    return [file, read](auto... arguments) -> absl::StatusOr<Tensor> {
      absl::StatusOr<Tensor> tensor = read(arguments...);
      REGATTA_RETURN_IF_ERROR(file->CheckUnchanged());
      return tensor;
    };
  };
  array.read = checked(array.read);
  array.read_all = checked(array.read_all);
  return array;
}

}  // namespace regatta
