#ifndef REGATTA_OPS_CPU_AVX2_MATMUL_H_
#define REGATTA_OPS_CPU_AVX2_MATMUL_H_

#include <memory>

#include "ops/cpu/kernel.h"
#include "ops/rewrite/fused_ops.h"
#include "ops/rewrite/view.h"

namespace regatta::cpu::avx2 {

// The product of two matrices: `a` is row-major, and `b` is a weight.
std::unique_ptr<Kernel> MakePackedMatmul(const fused::View& a,
                                         const fused::View& b,
                                         const fused::Epilogue& epilogue);

// The products of a batch of matrices, none of which is packed ahead.
std::unique_ptr<Kernel> MakeUnpackedMatmul(const fused::View& a,
                                           const fused::View& b,
                                           const fused::Epilogue& epilogue);

}  // namespace regatta::cpu::avx2

#endif  // REGATTA_OPS_CPU_AVX2_MATMUL_H_
