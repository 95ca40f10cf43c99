#ifndef REGATTA_OPS_CPU_AVX2_WINOGRAD_GRAD_H_
#define REGATTA_OPS_CPU_AVX2_WINOGRAD_GRAD_H_

#include <memory>

#include "ops/cpu/avx2/conv_geometry.h"
#include "ops/cpu/kernel.h"

namespace regatta::cpu::avx2 {

// The gradient of the weights, by the adjoint of Winograd's convolution.
std::unique_ptr<Kernel> MakeWinogradWeightGrad(const ConvGeometry& conv);

}  // namespace regatta::cpu::avx2

#endif  // REGATTA_OPS_CPU_AVX2_WINOGRAD_GRAD_H_
