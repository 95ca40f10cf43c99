#include "ops/cpu/request.h"

#include <cstdlib>
#include <optional>
#include <string_view>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "ops/cpu/forced_backend.h"

namespace regatta::cpu {
namespace {

absl::StatusOr<std::optional<Backend>> ReadForcedBackend() {
  const char* const variable = std::getenv("REGATTA_CPU_KERNELS");
  const std::string_view name = variable == nullptr ? "" : variable;
  if (name.empty()) return std::nullopt;
  if (name == "onednn") return Backend::kOneDnn;
  if (name == "avx2" && HasAvx2()) return Backend::kAvx2;
  return absl::InvalidArgumentError(absl::StrCat(
      "REGATTA_CPU_KERNELS is '", name, "', but this processor takes ",
      HasAvx2() ? "avx2 or onednn" : "only onednn"));
}

}  // namespace

const absl::StatusOr<std::optional<Backend>>& ForcedBackend() {
  static const absl::NoDestructor<absl::StatusOr<std::optional<Backend>>>
      forced(ReadForcedBackend());
  return *forced;
}

bool HasAvx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

Backend DefaultBackend() {
  if (const auto forced = ForcedBackend().value_or(std::nullopt))
    return *forced;
  return HasAvx2() && !__builtin_cpu_supports("avx512bw") ? Backend::kAvx2
                                                          : Backend::kOneDnn;
}

}  // namespace regatta::cpu
