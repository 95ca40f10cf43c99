#ifndef REGATTA_OPS_CPU_ONEDNN_KERNELS_H_
#define REGATTA_OPS_CPU_ONEDNN_KERNELS_H_

#include <memory>

#include "ops/cpu/kernel.h"
#include "ops/cpu/request.h"
#include "ops/rewrite/fused_ops.h"
#include "ops/rewrite/view.h"

// These take float32 tensors that are not empty. They give null for what oneDNN
// cannot do, or can do only with a reference implementation.

namespace regatta::cpu::onednn {

// For conv and conv_transpose, with channels first or last.
std::unique_ptr<Kernel> MakeConv(const KernelRequest& request);

// The product of two matrices: `a` is row-major, and `b` is a weight.
std::unique_ptr<Kernel> MakePackedMatmul(const fused::View& a,
                                         const fused::View& b,
                                         const fused::Epilogue& epilogue);

std::unique_ptr<Kernel> MakeLayerNorm(const KernelRequest& request);
std::unique_ptr<Kernel> MakeBatchNorm(const KernelRequest& request);

// These two lose a NaN when they take a maximum.
std::unique_ptr<Kernel> MakePool(const KernelRequest& request);
std::unique_ptr<Kernel> MakeSoftmax(const KernelRequest& request);

}  // namespace regatta::cpu::onednn

#endif  // REGATTA_OPS_CPU_ONEDNN_KERNELS_H_
