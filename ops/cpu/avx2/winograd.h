#ifndef REGATTA_OPS_CPU_AVX2_WINOGRAD_H_
#define REGATTA_OPS_CPU_AVX2_WINOGRAD_H_

#include <memory>

#include "ops/cpu/avx2/conv_geometry.h"
#include "ops/cpu/kernel.h"
#include "ops/rewrite/fused_ops.h"

namespace regatta::cpu::avx2 {

// Winograd's F(4x4, 3x3), where UsesWinograd says so. An input that is not
// finite may make NaN of each 4x4 tile that reads it.
std::unique_ptr<Kernel> MakeWinogradConv(const ConvGeometry& conv,
                                         const fused::Epilogue& epilogue);

}  // namespace regatta::cpu::avx2

#endif  // REGATTA_OPS_CPU_AVX2_WINOGRAD_H_
