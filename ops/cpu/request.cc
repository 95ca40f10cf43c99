#include "ops/cpu/request.h"

namespace regatta::cpu {

bool HasAvx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

Backend DefaultBackend() {
  return HasAvx2() && !__builtin_cpu_supports("avx512bw") ? Backend::kAvx2
                                                          : Backend::kOneDnn;
}

}  // namespace regatta::cpu
