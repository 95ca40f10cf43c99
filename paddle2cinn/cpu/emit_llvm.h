#ifndef REGATTA_PADDLE2CINN_CPU_EMIT_LLVM_H_
#define REGATTA_PADDLE2CINN_CPU_EMIT_LLVM_H_

#include <string>
#include <string_view>

#include "paddle2cinn/cpu/tiling.h"

namespace regatta::cinn {

// The text of an LLVM module that defines `symbol` as the kernel's
// TileFunction. It assumes no alignment, and touches nothing outside its tile.
std::string EmitLlvm(const TileKernel& kernel, std::string_view symbol);

}  // namespace regatta::cinn

#endif  // REGATTA_PADDLE2CINN_CPU_EMIT_LLVM_H_
