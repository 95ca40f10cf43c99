#include "ops/cpu/onednn/sgemm.h"

#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <cstdint>

#include "ops/rewrite/view.h"

namespace regatta::cpu::onednn {

Matrix MatrixOf(const fused::View& view, const float* buffer, int64_t index) {
  const float* data = buffer + view.OffsetOfMatrix(index);
  // A lone row or column has any stride, but BLAS checks it.
  if (view.IsRowMajor()) {
    return {data, std::max(view.row_stride(), view.columns()), true};
  }
  return {data, std::max(view.column_stride(), view.rows()), false};
}

bool Multiply(int64_t m, int64_t n, int64_t k, const Matrix& a, const Matrix& b,
              float* result) {
  return dnnl_sgemm(a.is_row_major ? 'N' : 'T', b.is_row_major ? 'N' : 'T', m,
                    n, k, 1, a.data, a.stride, b.data, b.stride, 0, result,
                    n) == dnnl_success;
}

}  // namespace regatta::cpu::onednn
