#ifndef REGATTA_CLI_RANK_FLAGS_H_
#define REGATTA_CLI_RANK_FLAGS_H_

// The flags of the commands that start ranks.

#include "absl/status/statusor.h"
#include "gflags/gflags.h"
#include "runtime/device/open_device.h"

DECLARE_int32(threads);
DECLARE_double(timeout);
DECLARE_bool(fuse);

namespace regatta::cli {

// Refuses any that is out of range, and gives --device.
absl::StatusOr<DeviceKind> CheckRankFlags();

// For a program that is its own ranks: refuses a device that it was built
// without, before any work.
absl::Status CheckDeviceIsBuilt(DeviceKind device);

}  // namespace regatta::cli

#endif  // REGATTA_CLI_RANK_FLAGS_H_
