#ifndef REGATTA_OPS_CPU_FORCED_BACKEND_H_
#define REGATTA_OPS_CPU_FORCED_BACKEND_H_

#include <optional>

#include "absl/status/statusor.h"
#include "ops/cpu/request.h"

namespace regatta::cpu {

// The backend that $REGATTA_CPU_KERNELS makes the default, if it is set.
const absl::StatusOr<std::optional<Backend>>& ForcedBackend();

}  // namespace regatta::cpu

#endif  // REGATTA_OPS_CPU_FORCED_BACKEND_H_
