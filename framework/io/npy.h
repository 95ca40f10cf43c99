#ifndef REGATTA_FRAMEWORK_IO_NPY_H_
#define REGATTA_FRAMEWORK_IO_NPY_H_

// NumPy's .npy format. Tensors that are read own their data, in C order and the
// host's byte order, whichever way the file has it.

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "framework/io/array_rows.h"

namespace regatta {

absl::StatusOr<Tensor> ReadNpy(const std::string& path);
absl::Status WriteNpy(const std::string& path, const Tensor& tensor);

// Decodes a .npy of `size` bytes into memory. `read` must fetch exactly the
// next `count`.
absl::StatusOr<ArrayRows> DecodeNpy(
    int64_t size,
    absl::FunctionRef<absl::Status(void* into, int64_t count)> read);

// These leave the elements where they are, unless they are in Fortran order.
absl::StatusOr<ArrayRows> MapNpy(const std::string& path);
absl::StatusOr<ArrayRows> OpenNpy(int64_t size, const ReadBytesAt& read);

// All that precedes the data in a .npy.
absl::StatusOr<std::string> EncodeNpyHeader(const TensorType& type);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_NPY_H_
