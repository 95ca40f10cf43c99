#ifndef REGATTA_OPS_CPU_AVX2_WINOGRAD_H_
#define REGATTA_OPS_CPU_AVX2_WINOGRAD_H_

#include <memory>

#include "ops/cpu/avx2/conv_geometry.h"
#include "ops/cpu/fused_ops.h"
#include "ops/cpu/kernel.h"

namespace regatta::cpu::avx2 {

// Winograd's F(4x4, 3x3): a quarter of the multiplications, for four times the
// weights. Null unless the convolution is 3x3 and dense, and large enough to
// gain. An input that is not finite may make NaN of each 4x4 tile that reads
// it.
std::unique_ptr<Kernel> MakeWinogradConv(const ConvGeometry& conv,
                                         const Epilogue& epilogue);

}  // namespace regatta::cpu::avx2

#endif  // REGATTA_OPS_CPU_AVX2_WINOGRAD_H_
