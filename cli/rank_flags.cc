#include "cli/rank_flags.h"

#include "absl/strings/str_cat.h"
#include "cli/flags.h"
#include "framework/base/status_macros.h"
#include "runtime/device/gpu.h"

DEFINE_int32(threads, 0, "Threads for each rank (default: its share of cores)");
DEFINE_string(device, "cpu", "Where the ranks compute: cpu or cuda");
DEFINE_double(timeout, 600,
              "Seconds until a rank that others wait for is named as stalled "
              "(default 600; 0 for never)");
DEFINE_bool(fuse, true, "Whether ops are fused into kernels (default: yes)");

namespace regatta::cli {

absl::StatusOr<DeviceKind> CheckRankFlags() {
  constexpr int kMaxThreads = 1024;
  REGATTA_RETURN_IF_ERROR(Require({
      {FLAGS_threads >= 0 && FLAGS_threads <= kMaxThreads,
       absl::StrCat("--threads must be from 1 to ", kMaxThreads)},
      {FLAGS_timeout >= 0, "--timeout must be 0 or more"},
  }));
  REGATTA_ASSIGN_OR_RETURN(
      const int device, ParseChoice("--device", FLAGS_device, {"cpu", "cuda"}));
  return device == 0 ? DeviceKind::kCpu : DeviceKind::kCuda;
}

absl::Status CheckDeviceIsBuilt(DeviceKind device) {
  if (device == DeviceKind::kCpu) return absl::OkStatus();
  return Annotate(RequireGpuSupport(), "--device");
}

}  // namespace regatta::cli
