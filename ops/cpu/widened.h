#ifndef REGATTA_OPS_CPU_WIDENED_H_
#define REGATTA_OPS_CPU_WIDENED_H_

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "ops/cpu/kernel.h"
#include "ops/cpu/request.h"

namespace regatta::cpu {

enum class Widen : uint8_t { kResult, kAll };

// Runs an op of one result through the kernel that `make` gives for float32
// copies of its halves. Null if that is.
std::unique_ptr<Kernel> MakeWidened(
    const KernelRequest& request, Widen widen,
    absl::FunctionRef<std::unique_ptr<Kernel>(const KernelRequest&)> make);

}  // namespace regatta::cpu

#endif  // REGATTA_OPS_CPU_WIDENED_H_
