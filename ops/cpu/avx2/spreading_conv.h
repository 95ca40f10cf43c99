#ifndef REGATTA_OPS_CPU_AVX2_SPREADING_CONV_H_
#define REGATTA_OPS_CPU_AVX2_SPREADING_CONV_H_

#include <memory>

#include "ops/cpu/avx2/conv_geometry.h"
#include "ops/cpu/kernel.h"
#include "ops/rewrite/fused_ops.h"

namespace regatta::cpu::avx2 {

// A transposed convolution without groups. One product gives what each input
// pixel adds at each tap, and each result then sums the ones that reach it.
// `conv` has the transposed op's own strides and pads.
std::unique_ptr<Kernel> MakeSpreadingConv(const ConvGeometry& conv,
                                          const fused::Epilogue& epilogue);

}  // namespace regatta::cpu::avx2

#endif  // REGATTA_OPS_CPU_AVX2_SPREADING_CONV_H_
