#ifndef REGATTA_OPS_CPU_AVX2_EPILOGUE_H_
#define REGATTA_OPS_CPU_AVX2_EPILOGUE_H_

#include <cstdint>

#include "ops/rewrite/fused_ops.h"

namespace regatta::cpu::avx2 {

// Rows and columns of a row-major matrix.
struct Block {
  int64_t row = 0;
  int64_t rows = 0;
  int64_t column = 0;
  int64_t columns = 0;
};

// Writes `block` of `result`, which has `width` columns, as the epilogue of
// `raw`: the block's own elements, with rows `raw_stride` apart. `result` may
// be the residual, and `raw` may be the block itself.
void ApplyEpilogue(const fused::Activation& activation,
                   const fused::EpilogueOperands& operands, const float* raw,
                   int64_t raw_stride, const Block& block, float* result,
                   int64_t width);

// The same in place, on the calling thread. It is free if there is no epilogue.
void ApplyEpilogueInPlace(const fused::Activation& activation,
                          const fused::EpilogueOperands& operands,
                          const Block& block, float* result, int64_t width);

// The same for a whole matrix, on all threads.
void ApplyEpilogueInParallel(const fused::Activation& activation,
                             const fused::EpilogueOperands& operands,
                             float* result, int64_t height, int64_t width);

}  // namespace regatta::cpu::avx2

#endif  // REGATTA_OPS_CPU_AVX2_EPILOGUE_H_
