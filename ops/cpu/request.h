#ifndef REGATTA_OPS_CPU_REQUEST_H_
#define REGATTA_OPS_CPU_REQUEST_H_

#include <string_view>

#include "absl/types/span.h"
#include "ops/defs/op_def.h"
#include "ops/rewrite/target.h"

namespace regatta::cpu {

// An op that needs a kernel.
struct KernelRequest {
  std::string_view type;
  ops::OpView op;
  absl::Span<const bool> is_weight;  // Which operands may be packed.
  KernelSet kernels = HostKernelSet();
};

}  // namespace regatta::cpu

#endif  // REGATTA_OPS_CPU_REQUEST_H_
