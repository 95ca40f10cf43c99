#ifndef REGATTA_OPS_CPU_REQUEST_H_
#define REGATTA_OPS_CPU_REQUEST_H_

#include <cstdint>
#include <string_view>

#include "absl/types/span.h"
#include "ops/defs/op_def.h"

namespace regatta::cpu {

// Who multiplies by weights, in matmul and convolution.
enum class Backend : uint8_t { kOneDnn, kAvx2 };

// Whether the processor has AVX2 and FMA, which the fused ops need.
bool HasAvx2();

// Our own kernels where AVX2 is the widest there is, and else oneDNN's.
Backend DefaultBackend();

// An op that needs a kernel.
struct KernelRequest {
  std::string_view type;
  ops::OpView op;
  absl::Span<const bool> is_weight;  // Which operands may be packed.
  Backend backend = DefaultBackend();
};

}  // namespace regatta::cpu

#endif  // REGATTA_OPS_CPU_REQUEST_H_
