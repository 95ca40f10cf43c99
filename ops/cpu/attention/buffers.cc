#include "ops/cpu/attention/buffers.h"

#include <xmmintrin.h>

#include <cmath>

#include "framework/base/half.h"

namespace regatta::cpu::attention {

void Transpose(const float* from, int64_t from_stride, int64_t rows,
               int64_t columns, float* to, int64_t to_stride) {
  for (int64_t row = 0; row < rows; row += 4) {
    for (int64_t column = 0; column < columns; column += 4) {
      const float* const source = from + row * from_stride + column;
      __m128 a = _mm_loadu_ps(source);
      __m128 b = _mm_loadu_ps(source + from_stride);
      __m128 c = _mm_loadu_ps(source + 2 * from_stride);
      __m128 d = _mm_loadu_ps(source + 3 * from_stride);
      _MM_TRANSPOSE4_PS(a, b, c, d);
      float* const target = to + column * to_stride + row;
      _mm_storeu_ps(target, a);
      _mm_storeu_ps(target + to_stride, b);
      _mm_storeu_ps(target + 2 * to_stride, c);
      _mm_storeu_ps(target + 3 * to_stride, d);
    }
  }
}

void StoreRow(float* row, int64_t count, float scale, Tensor& to,
              int64_t offset) {
  const bool is_half = IsHalf(to.dtype());
  float* const scaled = is_half ? row : to.data<float>() + offset;
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    _mm_storeu_ps(scaled + i, _mm_loadu_ps(row + i) * _mm_set1_ps(scale));
  }
  for (; i < count; ++i) scaled[i] = row[i] * scale;
  if (is_half) FloatsToHalves(to.dtype(), row, count, to.bytes() + 2 * offset);
}

void StoreLogSumExp(float largest, float sum, absl::Span<Tensor> outputs,
                    int64_t index) {
  const float log_sum = std::log(sum);
  const float rounded = largest + log_sum;
  outputs[1].data<float>()[index] = rounded;
  if (outputs.size() == 2) return;
  outputs[2].data<float>()[index] =
      sum == 0 ? 0 : (largest - rounded) + log_sum;
}

}  // namespace regatta::cpu::attention
