#include "runtime/lower/allocate.h"

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"

namespace regatta {
namespace {

constexpr int64_t kSmallestMapping = int64_t{256} << 10;
constexpr size_t kHugePageBytes = size_t{2} << 20;

absl::StatusOr<std::shared_ptr<std::byte>> Map(int64_t bytes, size_t slack,
                                               std::string_view purpose) {
  const size_t mapped = bytes + slack;
  void* const base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "out of memory: cannot allocate %d bytes (%.1f GiB) for %s", bytes,
        static_cast<double>(bytes) / (1 << 30), purpose));
  }
  return std::shared_ptr<std::byte>(
      static_cast<std::byte*>(base),
      [mapped](void* pages) { munmap(pages, mapped); });
}

}  // namespace

absl::StatusOr<Tensor> Allocate(const TensorType& type,
                                std::string_view purpose) {
  const int64_t bytes = type.byte_size();
  if (bytes < kSmallestMapping) return Tensor(type);

  // The slack lets the tensor start at a huge page. It is never touched.
  const auto pages = Map(bytes, kHugePageBytes, purpose);
  if (!pages.ok()) return pages.status();
  void* data = pages->get();
  size_t space = bytes + kHugePageBytes;
  std::align(kHugePageBytes, bytes, data, space);
  madvise(data, bytes, MADV_HUGEPAGE);  // Only a hint, so it may fail.
  return Tensor(type, data, *pages);
}

absl::StatusOr<std::shared_ptr<std::byte>> MapZeros(int64_t bytes,
                                                    std::string_view purpose) {
  auto pages = Map(bytes, 0, purpose);
  // One write would make all of a huge page resident.
  if (pages.ok()) madvise(pages->get(), bytes, MADV_NOHUGEPAGE);
  return pages;
}

}  // namespace regatta
