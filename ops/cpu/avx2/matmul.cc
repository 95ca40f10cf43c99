#include "ops/cpu/avx2/matmul.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "ops/cpu/avx2/gemm.h"
#include "ops/cpu/avx2/panels.h"
#include "ops/cpu/fused_ops.h"
#include "ops/cpu/kernel.h"
#include "ops/cpu/view.h"

namespace regatta::cpu::avx2 {
namespace {

class PackedMatmul : public Kernel {
 public:
  PackedMatmul(const View& a, const View& b, const Epilogue& epilogue)
      : a_(a),
        b_(b),
        epilogue_(epilogue),
        gemm_({.pixels = a.rows(), .pixel_stride = a.row_stride()},
              {{a.offset, a.columns()}}, b.columns(), epilogue.activation) {}

  std::string name() const override { return "avx2:matmul"; }
  int64_t flops() const override {
    return 2 * a_.rows() * gemm_.depth() * gemm_.width();
  }
  bool CanOverwrite(int input) const override {
    return epilogue_.IsResidual(input);
  }
  std::optional<Packing> PackingOf(int input) const override {
    if (input != 1) return std::nullopt;
    return PanelPacking(b_, /*taps=*/1);
  }

  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* /*scratch*/) override {
    gemm_.RunInParallel({inputs[0].data<float>(), inputs[1].data<float>(),
                         outputs[0].data<float>(), epilogue_.Operands(inputs)},
                        a_.rows());
    return absl::OkStatus();
  }

 private:
  View a_;
  View b_;
  Epilogue epilogue_;
  Gemm gemm_;
};

}  // namespace

std::unique_ptr<Kernel> MakePackedMatmul(const View& a, const View& b,
                                         const Epilogue& epilogue) {
  return std::make_unique<PackedMatmul>(a, b, epilogue);
}

}  // namespace regatta::cpu::avx2
