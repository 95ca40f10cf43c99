#ifndef REGATTA_OPS_CPU_AVX2_ROWS_H_
#define REGATTA_OPS_CPU_AVX2_ROWS_H_

#include <cstdint>

// Loops over one row of floats.

namespace regatta::cpu::avx2 {

// `out` may be `in`. A row with a NaN or +infinity, or with nothing but
// -infinity, becomes all NaN.
void SoftmaxRow(const float* in, float* out, int64_t count);

}  // namespace regatta::cpu::avx2

#endif  // REGATTA_OPS_CPU_AVX2_ROWS_H_
