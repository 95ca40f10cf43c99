#ifndef REGATTA_RUNTIME_LOWER_ALLOCATE_H_
#define REGATTA_RUNTIME_LOWER_ALLOCATE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"

namespace regatta {

// An uninitialised tensor, or an error that gives `purpose` and the bytes. A
// large one has pages of its own, huge where the system allows, which go back
// to the system when it is freed.
absl::StatusOr<Tensor> Allocate(const TensorType& type,
                                std::string_view purpose);

// Zeros at the start of a page. A page takes memory only once it is written.
absl::StatusOr<std::shared_ptr<std::byte>> MapZeros(int64_t bytes,
                                                    std::string_view purpose);

inline TensorType BytesType(int64_t bytes) {
  return {DataType::kUInt8, {bytes}};
}

}  // namespace regatta

#endif  // REGATTA_RUNTIME_LOWER_ALLOCATE_H_
