#ifndef REGATTA_OPS_CPU_AVX2_DEPTHWISE_H_
#define REGATTA_OPS_CPU_AVX2_DEPTHWISE_H_

#include <memory>

#include "ops/cpu/avx2/conv_geometry.h"
#include "ops/cpu/kernel.h"
#include "ops/rewrite/fused_ops.h"

namespace regatta::cpu::avx2 {

// For a convolution with one filter for each channel.
std::unique_ptr<Kernel> MakeDepthwiseConv(const ConvGeometry& conv,
                                          const fused::Epilogue& epilogue);

}  // namespace regatta::cpu::avx2

#endif  // REGATTA_OPS_CPU_AVX2_DEPTHWISE_H_
