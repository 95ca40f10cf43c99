#ifndef REGATTA_OPS_CPU_ATTENTION_BUFFERS_H_
#define REGATTA_OPS_CPU_ATTENTION_BUFFERS_H_

#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "ops/cpu/sizes.h"

// The scratch memory of attention's kernels, and copies out of it.

namespace regatta::cpu::attention {

// Hands out parts of the scratch memory. Without any, it only counts them.
class Scratch {
 public:
  explicit Scratch(std::byte* memory = nullptr) : memory_(memory) {}

  template <typename T = float>
  T* Take(int64_t count) {
    std::byte* const start = memory_ == nullptr ? nullptr : memory_ + bytes_;
    bytes_ += RoundUp(count * sizeof(T), FloatBytes(kFloatsPerCacheLine));
    return reinterpret_cast<T*>(start);
  }

  int64_t bytes() const { return bytes_; }

 private:
  std::byte* memory_;
  int64_t bytes_ = 0;
};

// An odd number of cache lines, so that a column spreads over the cache's sets.
inline int64_t RowStride(int64_t columns) {
  return (CeilDiv(columns, kFloatsPerCacheLine) | 1) * kFloatsPerCacheLine;
}

// Works in squares of 4, so both sides must have room for whole ones.
void Transpose(const float* from, int64_t from_stride, int64_t rows,
               int64_t columns, float* to, int64_t to_stride);

// Writes the scaled `row` to a tensor of float32 or halves. May change `row`.
void StoreRow(float* row, int64_t count, float scale, Tensor& to,
              int64_t offset);

// Writes one query's results after the first, from its softmax.
void StoreLogSumExp(float largest, float sum, absl::Span<Tensor> outputs,
                    int64_t index);

}  // namespace regatta::cpu::attention

#endif  // REGATTA_OPS_CPU_ATTENTION_BUFFERS_H_
