#ifndef REGATTA_OPS_CPU_AVX2_CONV_GEOMETRY_H_
#define REGATTA_OPS_CPU_AVX2_CONV_GEOMETRY_H_

#include <cstdint>

#include "ops/cpu/view.h"

namespace regatta::cpu::avx2 {

// One image dimension of a convolution.
struct ConvAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t window = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;  // Before the input.

  // How many positions, padding included, `outputs` consecutive results read.
  int64_t Reach(int64_t outputs) const {
    return (outputs - 1) * stride + (window - 1) * dilation + 1;
  }
  bool ReadsPadding() const { return pad > 0 || Reach(output) > input; }
};

// A convolution of [batch, y, x, channels] to [batch, y, x, filters].
struct ConvGeometry {
  int64_t batch = 1;
  int64_t channels = 1;
  int64_t filters = 1;
  int64_t groups = 1;
  ConvAxis y;
  ConvAxis x;

  int64_t taps() const { return y.window * x.window; }
  int64_t pixels() const { return batch * y.output * x.output; }
  int64_t depth() const { return channels / groups * taps(); }
  int64_t flops() const { return 2 * pixels() * filters * depth(); }

  // The weights, with a column for each filter.
  View FilterMatrix() const { return {{depth(), filters}, {1, depth()}}; }
};

}  // namespace regatta::cpu::avx2

#endif  // REGATTA_OPS_CPU_AVX2_CONV_GEOMETRY_H_
