#ifndef REGATTA_OPS_CPU_AVX2_KERNELS_H_
#define REGATTA_OPS_CPU_AVX2_KERNELS_H_

#include <memory>

#include "ops/cpu/kernel.h"
#include "ops/cpu/request.h"
#include "ops/rewrite/fused_ops.h"
#include "ops/rewrite/view.h"

// The kernels that ops/cpu chooses from. They need AVX2 and FMA.

namespace regatta::cpu::avx2 {

// The kernel for a kConvOp, or for a kConvTransposeOp whose filters are not
// weights, as in a backward pass. Null if it has three image dimensions, or
// groups without being depthwise, or is transposed with groups and strides.
std::unique_ptr<Kernel> MakeConv(const KernelRequest& request);

// For kConvWeightGradOp.
std::unique_ptr<Kernel> MakeConvWeightGrad(const KernelRequest& request);

// For kPoolOp. Unlike oneDNN's, it keeps a NaN and counts any padding.
std::unique_ptr<Kernel> MakePool(const KernelRequest& request);

// For kPoolGradOp.
std::unique_ptr<Kernel> MakePoolGrad(const KernelRequest& request);

// The product of two matrices: `a` is row-major, and `b` is a weight.
std::unique_ptr<Kernel> MakePackedMatmul(const fused::View& a,
                                         const fused::View& b,
                                         const fused::Epilogue& epilogue);

// The products of a batch of matrices, none of which is packed ahead.
std::unique_ptr<Kernel> MakeUnpackedMatmul(const fused::View& a,
                                           const fused::View& b,
                                           const fused::Epilogue& epilogue);

}  // namespace regatta::cpu::avx2

#endif  // REGATTA_OPS_CPU_AVX2_KERNELS_H_
