#include "ops/cpu/avx2/depthwise.h"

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
#include "ops/cpu/avx2/epilogue.h"
#include "ops/cpu/avx2/gemm.h"
#include "ops/cpu/avx2/vector.h"
#include "ops/cpu/fused_ops.h"
#include "ops/cpu/kernel.h"
#include "ops/cpu/parallel.h"
#include "ops/cpu/sizes.h"

namespace regatta::cpu::avx2 {
namespace {

constexpr int kMaxPixels = 6;

// A band's padded input, for one panel of channels, should fit the L1 cache.
constexpr int64_t kBandPixels = 384;
constexpr int64_t kLeastBandLines = 4;
constexpr int64_t kMultiplyAddsPerThread = 1 << 15;

// The windows of consecutive pixels, in a padded copy of a panel of channels.
struct Windows {
  const float* weights;
  int64_t height;
  int64_t width;
  int64_t line_step;
  int64_t tap_step;
  int64_t pixel_step;
};

template <int kPixels>
REGATTA_AVX2 void ConvolvePixels(const Windows& windows, const float* input,
                                 float* sums_out) {
  Vector sums[kPixels][2] = {};
  const float* weights = windows.weights;
  for (int64_t y = 0; y < windows.height; ++y, input += windows.line_step) {
    const float* tap = input;
    for (int64_t x = 0; x < windows.width; ++x) {
      const Vector low = Load(weights);
      const Vector high = Load(weights + kLanes);
#pragma GCC unroll 6
      for (int p = 0; p < kPixels; ++p) {
        const float* pixel = tap + p * windows.pixel_step;
        sums[p][0] = MulAdd(Load(pixel), low, sums[p][0]);
        sums[p][1] = MulAdd(Load(pixel + kLanes), high, sums[p][1]);
      }
      tap += windows.tap_step;
      weights += kPanelWidth;
    }
  }
#pragma GCC unroll 6
  for (int p = 0; p < kPixels; ++p) {
    Store(sums_out + p * kPanelWidth, sums[p][0]);
    Store(sums_out + p * kPanelWidth + kLanes, sums[p][1]);
  }
}

constexpr void (*kPixelKernels[kMaxPixels])(const Windows&, const float*,
                                            float*) = {
    ConvolvePixels<1>, ConvolvePixels<2>, ConvolvePixels<3>,
    ConvolvePixels<4>, ConvolvePixels<5>, ConvolvePixels<6>};

REGATTA_AVX2 void CopyPanel(const float* from, int64_t stride, int64_t pixels,
                            int64_t channels, float* to) {
  for (int64_t p = 0; p < pixels; ++p, from += stride, to += kPanelWidth) {
    Store(to, Load(from, channels));
    Store(to + kLanes, Load(from + kLanes, channels - kLanes));
  }
}

// Works on a band of an image's lines and a panel of its channels at a time.
class DepthwiseConv : public Kernel {
 public:
  DepthwiseConv(const ConvGeometry& conv, const Epilogue& epilogue)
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
        thread_scratch_(padded_size_ +
                        band_lines_ * conv.x.output * kPanelWidth),
        threads_(ThreadCount()) {}

  std::string name() const override { return "avx2:depthwise"; }
  int64_t flops() const override { return conv_.flops(); }
  int64_t scratch_bytes() const override {
    return FloatBytes(thread_scratch_ * threads_);
  }
  bool CanOverwrite(int input) const override {
    return epilogue_.IsResidual(input);
  }
  std::optional<Packing> PackingOf(int input) const override {
    if (input != 1) return std::nullopt;
    return PanelPacking(conv_.FilterMatrix(), conv_.taps());
  }

  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* scratch) override {
    const int64_t bands = CeilDiv(conv_.y.output, band_lines_);
    const int64_t panels = CeilDiv(conv_.channels, kPanelWidth);
    const int64_t work =
        band_lines_ * conv_.x.output * kPanelWidth * conv_.taps();
    const EpilogueOperands operands = epilogue_.Operands(inputs);
    const auto run = [&](int64_t begin, int64_t end) {
      float* padded =
          reinterpret_cast<float*>(scratch) + ThreadIndex() * thread_scratch_;
      float* sums = padded + padded_size_;
      // Only the inside of each line is ever written.
      std::fill_n(padded, padded_size_, 0.0F);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t channel = task % panels * kPanelWidth;
        const int64_t count = std::min(kPanelWidth, conv_.channels - channel);
        const int64_t line = task / panels % bands * band_lines_;
        const int64_t lines = std::min(band_lines_, conv_.y.output - line);
        const int64_t image = task / panels / bands;
        CopyBand(inputs[0].data<float>() + channel, image, line, lines, count,
                 padded);
        Convolve(padded, inputs[1].data<float>() + channel * conv_.taps(),
                 lines, sums);
        ApplyEpilogue(epilogue_.activation, operands, sums, kPanelWidth,
                      {(image * conv_.y.output + line) * conv_.x.output,
                       lines * conv_.x.output, channel, count},
                      outputs[0].data<float>(), conv_.channels);
      }
    };
    ParallelFor(conv_.batch * bands * panels, kMultiplyAddsPerThread / work,
                run);
    return absl::OkStatus();
  }

 private:
  void CopyBand(const float* input, int64_t image, int64_t first_line,
                int64_t lines, int64_t channels, float* padded) const {
    const int64_t pixels = std::min(conv_.x.input, padded_width_ - conv_.x.pad);
    if (pixels <= 0) return;
    for (int64_t i = 0; i < conv_.y.Reach(lines); ++i) {
      const int64_t y = first_line * conv_.y.stride + i - conv_.y.pad;
      float* to = padded + (i * padded_width_ + conv_.x.pad) * kPanelWidth;
      if (y < 0 || y >= conv_.y.input) {
        std::fill_n(to, pixels * kPanelWidth, 0.0F);
      } else {
        const int64_t pixel = (image * conv_.y.input + y) * conv_.x.input;
        CopyPanel(input + pixel * conv_.channels, conv_.channels, pixels,
                  channels, to);
      }
    }
  }

  void Convolve(const float* padded, const float* weights, int64_t lines,
                float* sums) const {
    const int64_t line_size = padded_width_ * kPanelWidth;
    const Windows windows = {weights,
                             conv_.y.window,
                             conv_.x.window,
                             conv_.y.dilation * line_size,
                             conv_.x.dilation * kPanelWidth,
                             conv_.x.stride * kPanelWidth};
    const int64_t group = EvenPart(conv_.x.output, kMaxPixels);
    for (int64_t y = 0; y < lines; ++y) {
      const float* line = padded + y * conv_.y.stride * line_size;
      for (int64_t x = 0; x < conv_.x.output; x += group) {
        const int64_t pixels = std::min(group, conv_.x.output - x);
        kPixelKernels[pixels - 1](windows, line + x * windows.pixel_step, sums);
        sums += pixels * kPanelWidth;
      }
    }
  }

  ConvGeometry conv_;
  Epilogue epilogue_;
  int64_t padded_width_;
  int64_t band_lines_;
  int64_t padded_size_;
  int64_t thread_scratch_;
  int threads_;
};

}  // namespace

std::unique_ptr<Kernel> MakeDepthwiseConv(const ConvGeometry& conv,
                                          const Epilogue& epilogue) {
  return std::make_unique<DepthwiseConv>(conv, epilogue);
}

}  // namespace regatta::cpu::avx2
