#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "ops/cpu/avx2/conv_geometry.h"
#include "ops/cpu/avx2/conv_methods.h"
#include "ops/cpu/avx2/epilogue.h"
#include "ops/cpu/avx2/panels.h"
#include "ops/cpu/avx2/tile.h"
#include "ops/cpu/avx2/vector.h"
#include "ops/cpu/kernel.h"
#include "ops/cpu/parallel.h"
#include "ops/cpu/sizes.h"
#include "ops/rewrite/fused_ops.h"

namespace regatta::cpu::avx2 {
namespace {

constexpr int kMaxPixels = 6;

// A band's padded input, for one panel of channels, should fit the L1 cache.
constexpr int64_t kBandPixels = 384;
constexpr int64_t kLeastBandLines = 4;
constexpr int64_t kMultiplyAddsPerThread = 1 << 15;

// Lines of results for one panel of channels, from a padded copy of that panel.
struct Band {
  TileTarget target;
  const float* weights;
  int64_t channel;
  int64_t channels;
  int64_t window_height;
  int64_t window_width;
  int64_t line_step;
  int64_t tap_step;
  int64_t pixel_step;

  // The next panel's pixels, of which each result fetches a few. This is not a
  // pointer, because it may run past the input.
  uintptr_t prefetch;
  int64_t prefetches_per_pixel;
};

template <int kRows, int kVectors>
REGATTA_AVX2_INLINE void ConvolveTile(const Band& band, const float* input,
                                      int64_t pixel, int64_t channels) {
  Vector sums[kRows][kVectors];
  StartTile(band.target, band.channel, channels, sums);
  const float* weights = band.weights;
  for (int64_t y = 0; y < band.window_height; ++y, input += band.line_step) {
    const float* tap = input;
    for (int64_t x = 0; x < band.window_width; ++x) {
      REGATTA_FOR_TILE sums[r][v] =
          MulAdd(Load(tap + r * band.pixel_step + v * kLanes),
                 Load(weights + v * kLanes), sums[r][v]);
      tap += band.tap_step;
      weights += kPanelWidth;
    }
  }
  FinishTile(band.target, pixel, band.channel, channels, sums);
}

template <int kPixels>
REGATTA_AVX2 void ConvolvePixels(Band& band, const float* input,
                                 int64_t pixel) {
  for (int64_t i = 0; i < band.prefetches_per_pixel; ++i) {
#pragma GCC unroll 6
    for (int p = 0; p < kPixels; ++p) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(band.prefetch), 0, 2);
      band.prefetch += FloatBytes(band.target.stride);
    }
  }
  if (band.channels == kPanelWidth) {
    ConvolveTile<kPixels, 2>(band, input, pixel, kPanelWidth);
  } else if (band.channels > kLanes) {
    ConvolveTile<kPixels, 2>(band, input, pixel, band.channels);
  } else {
    ConvolveTile<kPixels, 1>(band, input, pixel, band.channels);
  }
}

constexpr void (*kPixelKernels[kMaxPixels])(Band&, const float*, int64_t) = {
    ConvolvePixels<1>, ConvolvePixels<2>, ConvolvePixels<3>,
    ConvolvePixels<4>, ConvolvePixels<5>, ConvolvePixels<6>};

REGATTA_AVX2 void CopyPanel(const float* from, int64_t stride, int64_t pixels,
                            int64_t channels, float* to) {
  for (int64_t p = 0; p < pixels; ++p, from += stride, to += kPanelWidth) {
    Store(to, Load(from, channels));
    if (channels > kLanes) {
      Store(to + kLanes, Load(from + kLanes, channels - kLanes));
    }
  }
}

// Works on a band of an image's lines and a panel of its channels at a time.
class DepthwiseConv : public Kernel {
 public:
  DepthwiseConv(const ConvGeometry& conv, const fused::Epilogue& epilogue)
      : conv_(conv),
        epilogue_(epilogue),
        padded_width_(conv.x.Reach(conv.x.output)),
        band_lines_(
            EvenPart(conv.y.output,
                     std::max(kLeastBandLines,
                              (kBandPixels / padded_width_ - conv.y.Reach(1)) /
                                      conv.y.stride +
                                  1))),
        padded_size_(conv.y.Reach(band_lines_) * padded_width_ * kPanelWidth),
        threads_(ThreadCount()) {}

  std::string name() const override { return "avx2:depthwise"; }
  int64_t flops() const override { return conv_.flops(); }
  int64_t scratch_bytes() const override {
    return FloatBytes(padded_size_ * threads_);
  }
  bool CanOverwrite(int input) const override {
    return epilogue_.IsResidual(input);
  }
  std::optional<Packing> PackingOf(int input) const override {
    if (input != 1) return std::nullopt;
    return FilterPacking(conv_);
  }

  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* scratch) override {
    const int64_t bands = CeilDiv(conv_.y.output, band_lines_);
    const int64_t panels = CeilDiv(conv_.channels, kPanelWidth);
    const int64_t work =
        band_lines_ * conv_.x.output * kPanelWidth * conv_.taps();
    const auto run = [&](int64_t begin, int64_t end) {
      float* padded =
          reinterpret_cast<float*>(scratch) + ThreadIndex() * padded_size_;
      // Only the inside of each line is ever written.
      std::fill_n(padded, padded_size_, 0.0F);
      for (int64_t task = begin; task < end; ++task) {
        RunTask(inputs, TaskAt(task), TaskAt(task + 1), padded, outputs[0]);
      }
    };
    ParallelFor(conv_.batch * bands * panels, kMultiplyAddsPerThread / work,
                run);
    return absl::OkStatus();
  }

 private:
  struct Task {
    int64_t image;
    int64_t line;
    int64_t lines;
    int64_t channel;
    int64_t channels;
  };

  Task TaskAt(int64_t index) const {
    const int64_t bands = CeilDiv(conv_.y.output, band_lines_);
    const int64_t panels = CeilDiv(conv_.channels, kPanelWidth);
    const int64_t line = index / panels % bands * band_lines_;
    const int64_t channel = index % panels * kPanelWidth;
    return {index / panels / bands, line,
            std::min(band_lines_, conv_.y.output - line), channel,
            std::min(kPanelWidth, conv_.channels - channel)};
  }

  int64_t FirstInputLine(const Task& task) const {
    return task.line * conv_.y.stride - conv_.y.pad;
  }
  int64_t InputOffset(const Task& task, int64_t y) const {
    return (task.image * conv_.y.input + y) * conv_.x.input * conv_.channels +
           task.channel;
  }

  void CopyInput(const float* input, const Task& task, float* padded) const {
    const int64_t pixels = std::min(conv_.x.input, padded_width_ - conv_.x.pad);
    if (pixels <= 0) return;
    for (int64_t i = 0; i < conv_.y.Reach(task.lines); ++i) {
      const int64_t y = FirstInputLine(task) + i;
      float* to = padded + (i * padded_width_ + conv_.x.pad) * kPanelWidth;
      if (y < 0 || y >= conv_.y.input) {
        std::fill_n(to, pixels * kPanelWidth, 0.0F);
      } else {
        CopyPanel(input + InputOffset(task, y), conv_.channels, pixels,
                  task.channels, to);
      }
    }
  }

  void RunTask(absl::Span<const Tensor> inputs, const Task& task,
               const Task& next, float* padded, Tensor& output) const {
    CopyInput(inputs[0].data<float>(), task, padded);
    const fused::EpilogueOperands operands = epilogue_.Operands(inputs);
    const int64_t line_size = padded_width_ * kPanelWidth;
    const int64_t next_offset =
        InputOffset(next, std::max<int64_t>(FirstInputLine(next), 0));
    Band band = {
        {output.data<float>(), conv_.channels, operands, epilogue_.activation},
        inputs[1].data<float>() + task.channel * conv_.taps(),
        task.channel,
        task.channels,
        conv_.y.window,
        conv_.x.window,
        conv_.y.dilation * line_size,
        conv_.x.dilation * kPanelWidth,
        conv_.x.stride * kPanelWidth,
        reinterpret_cast<uintptr_t>(inputs[0].bytes()) +
            FloatBytes(next_offset),
        conv_.y.stride * conv_.x.stride};
    const bool one_pass = FitsRegisters(epilogue_.activation);
    if (!one_pass) {
      band.target.operands = {operands.bias, operands.residual};
      band.target.activation = {};
    }
    const int64_t width = conv_.x.output;
    const int64_t group = EvenPart(width, kMaxPixels);
    const int64_t first = (task.image * conv_.y.output + task.line) * width;
    for (int64_t y = 0; y < task.lines; ++y) {
      const float* line = padded + y * conv_.y.stride * line_size;
      for (int64_t x = 0; x < width; x += group) {
        kPixelKernels[std::min(group, width - x) - 1](
            band, line + x * band.pixel_step, first + y * width + x);
      }
    }
    if (!one_pass) {
      ApplyEpilogueInPlace(
          epilogue_.activation,
          {.scale = operands.scale, .shift = operands.shift},
          {first, task.lines * width, task.channel, task.channels},
          output.data<float>(), conv_.channels);
    }
  }

  ConvGeometry conv_;
  fused::Epilogue epilogue_;
  int64_t padded_width_;
  int64_t band_lines_;
  int64_t padded_size_;
  int threads_;
};

}  // namespace

std::unique_ptr<Kernel> MakeDepthwiseConv(const ConvGeometry& conv,
                                          const fused::Epilogue& epilogue) {
  return std::make_unique<DepthwiseConv>(conv, epilogue);
}

}  // namespace regatta::cpu::avx2
