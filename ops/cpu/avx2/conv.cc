#include "ops/cpu/avx2/conv.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "ops/cpu/avx2/conv_geometry.h"
#include "ops/cpu/avx2/depthwise.h"
#include "ops/cpu/avx2/gemm.h"
#include "ops/cpu/avx2/panels.h"
#include "ops/cpu/avx2/winograd.h"
#include "ops/cpu/fused_ops.h"
#include "ops/cpu/kernel.h"
#include "ops/cpu/parallel.h"
#include "ops/cpu/request.h"
#include "ops/cpu/sizes.h"
#include "ops/defs/op_def.h"

namespace regatta::cpu::avx2 {
namespace {

constexpr int64_t kCopiedElementsPerThread = 1 << 14;

// One product over all the pixels, each of which reads its window in place. An
// input that needs padding is first copied with it.
class DirectConv : public Kernel {
 public:
  DirectConv(const ConvGeometry& conv, const Epilogue& epilogue)
      : conv_(conv),
        epilogue_(epilogue),
        pads_(conv.y.ReadsPadding() || conv.x.ReadsPadding()),
        lines_(pads_ ? conv.y.Reach(conv.y.output) : conv.y.input),
        line_size_((pads_ ? conv.x.Reach(conv.x.output) : conv.x.input) *
                   conv.channels),
        gemm_({conv.y.output, conv.x.output, lines_ * line_size_,
               conv.y.stride * line_size_, conv.x.stride * conv.channels},
              WindowSegments(), conv.filters, epilogue.activation) {}

  std::string name() const override { return "avx2:conv"; }
  int64_t flops() const override { return conv_.flops(); }
  int64_t scratch_bytes() const override {
    return pads_ ? FloatBytes(conv_.batch * lines_ * line_size_) : 0;
  }
  bool CanOverwrite(int input) const override {
    return epilogue_.IsResidual(input) || (input == 0 && pads_);
  }
  std::optional<Packing> PackingOf(int input) const override {
    if (input != 1) return std::nullopt;
    return PanelPacking(conv_.FilterMatrix(), conv_.taps());
  }

  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* scratch) override {
    const float* image = inputs[0].data<float>();
    if (pads_) {
      auto* padded = reinterpret_cast<float*>(scratch);
      ParallelFor(conv_.batch * lines_, kCopiedElementsPerThread / line_size_,
                  [&](int64_t begin, int64_t end) {
                    for (int64_t line = begin; line < end; ++line) {
                      PadLine(image, line, padded + line * line_size_);
                    }
                  });
      image = padded;
    }
    gemm_.RunInParallel({image, inputs[1].data<float>(),
                         outputs[0].data<float>(), epilogue_.Operands(inputs)},
                        conv_.pixels());
    return absl::OkStatus();
  }

 private:
  std::vector<Segment> WindowSegments() const {
    const int64_t joined = conv_.x.dilation == 1 ? conv_.x.window : 1;
    std::vector<Segment> segments;
    for (int64_t y = 0; y < conv_.y.window; ++y) {
      for (int64_t x = 0; x < conv_.x.window; x += joined) {
        segments.push_back({y * conv_.y.dilation * line_size_ +
                                x * conv_.x.dilation * conv_.channels,
                            joined * conv_.channels});
      }
    }
    return segments;
  }

  void PadLine(const float* image, int64_t line, float* to) const {
    float* const end = to + line_size_;
    const int64_t y = line % lines_ - conv_.y.pad;
    if (y >= 0 && y < conv_.y.input) {
      const int64_t size = conv_.x.input * conv_.channels;
      to = std::fill_n(to, std::min(conv_.x.pad * conv_.channels, line_size_),
                       0.0F);
      to = std::copy_n(image + (line / lines_ * conv_.y.input + y) * size,
                       std::min<int64_t>(size, end - to), to);
    }
    std::fill(to, end, 0.0F);
  }

  ConvGeometry conv_;
  Epilogue epilogue_;
  bool pads_;
  int64_t lines_;
  int64_t line_size_;
  Gemm gemm_;
};

ConvAxis AxisOf(const ops::OpView& op, int d) {
  return {op.inputs[0].shape[1 + d],        op.outputs[0].shape[1 + d],
          op.inputs[1].shape[2 + d],        op.attrs.IntList("strides")[d],
          op.attrs.IntList("dilations")[d], op.attrs.IntList("pads_before")[d]};
}

}  // namespace

std::unique_ptr<Kernel> MakeConv(const KernelRequest& request) {
  const ops::OpView& op = request.op;
  const int image_rank = op.inputs[0].rank() - 2;
  if (image_rank > 2 || !request.is_weight[1]) return nullptr;
  const ConvGeometry conv = {.batch = op.inputs[0].shape[0],
                             .channels = op.inputs[0].shape.back(),
                             .filters = op.outputs[0].shape.back(),
                             .groups = op.attrs.Int("groups"),
                             .y = image_rank == 2 ? AxisOf(op, 0) : ConvAxis{},
                             .x = AxisOf(op, image_rank - 1)};
  const Epilogue epilogue = Epilogue::Read(op.attrs);
  if (conv.groups == 1) {
    if (auto winograd = MakeWinogradConv(conv, epilogue)) return winograd;
    return std::make_unique<DirectConv>(conv, epilogue);
  }
  if (conv.groups == conv.channels && conv.groups == conv.filters) {
    return MakeDepthwiseConv(conv, epilogue);
  }
  return nullptr;
}

}  // namespace regatta::cpu::avx2
