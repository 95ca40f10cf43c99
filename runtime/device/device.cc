#include "runtime/device/device.h"

#include <algorithm>

#include "framework/base/status_macros.h"

namespace regatta {

absl::StatusOr<std::shared_ptr<std::byte>> Device::AllocateZeros(
    int64_t bytes) {
  constexpr int64_t kPieceBytes = int64_t{16} << 20;
  REGATTA_ASSIGN_OR_RETURN(std::shared_ptr<std::byte> block, Allocate(bytes));
  const std::vector<std::byte> zeros(std::min(bytes, kPieceBytes));
  for (int64_t done = 0; done < bytes; done += kPieceBytes) {
    REGATTA_RETURN_IF_ERROR(Upload(zeros.data(), block.get() + done,
                                   std::min(bytes - done, kPieceBytes)));
  }
  return block;
}

}  // namespace regatta
