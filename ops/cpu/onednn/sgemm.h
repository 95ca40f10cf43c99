#ifndef REGATTA_OPS_CPU_ONEDNN_SGEMM_H_
#define REGATTA_OPS_CPU_ONEDNN_SGEMM_H_

#include <cstdint>

#include "ops/rewrite/view.h"

namespace regatta::cpu::onednn {

struct Matrix {
  const float* data = nullptr;
  int64_t stride = 0;  // Between rows, or else between columns.
  bool is_row_major = true;
};

// Matrix `index` of those that `view` shows of `buffer`.
Matrix MatrixOf(const fused::View& view, const float* buffer, int64_t index);

// result = a b, where `a` is m x k and `b` is k x n. It uses all
// threads, or only its own inside ParallelFor. False if memory ran out.
bool Multiply(int64_t m, int64_t n, int64_t k, const Matrix& a, const Matrix& b,
              float* result);

}  // namespace regatta::cpu::onednn

#endif  // REGATTA_OPS_CPU_ONEDNN_SGEMM_H_
