#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "ops/cpu/avx2/gemm.h"
#include "ops/cpu/avx2/kernels.h"
#include "ops/cpu/avx2/panels.h"
#include "ops/cpu/avx2/product.h"
#include "ops/cpu/kernel.h"
#include "ops/cpu/parallel.h"
#include "ops/cpu/sizes.h"
#include "ops/rewrite/fused_ops.h"
#include "ops/rewrite/view.h"

namespace regatta::cpu::avx2 {
namespace {

class PackedMatmul : public Kernel {
 public:
  PackedMatmul(const fused::View& a, const fused::View& b,
               const fused::Epilogue& epilogue)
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
    return PanelPacking(b_);
  }

  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* /*scratch*/) override {
    gemm_.RunInParallel({inputs[0].data<float>(), inputs[1].data<float>(),
                         outputs[0].data<float>(), epilogue_.Operands(inputs)},
                        a_.rows());
    return absl::OkStatus();
  }

 private:
  fused::View a_;
  fused::View b_;
  fused::Epilogue epilogue_;
  Gemm gemm_;
};

class UnpackedMatmul : public Kernel {
 public:
  UnpackedMatmul(const fused::View& a, const fused::View& b,
                 const fused::Epilogue& epilogue)
      : a_(a),
        b_(b),
        epilogue_(epilogue),
        product_(a, b, epilogue.activation) {}

  std::string name() const override { return "avx2:product"; }
  int64_t flops() const override {
    return 2 * NumElements(a_.shape) * b_.columns();
  }
  int64_t scratch_bytes() const override {
    return FloatBytes(threads_ * product_.scratch_size());
  }
  bool CanOverwrite(int input) const override {
    return epilogue_.IsResidual(input);
  }

  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* scratch) override {
    constexpr int64_t kFlopsPerThread = 1 << 18;
    auto* floats = reinterpret_cast<float*>(scratch);
    const auto matrix = [&](int64_t i) {
      const int64_t start = i * a_.rows() * b_.columns();
      Product::Operands operands = {
          inputs[0].data<float>() + a_.OffsetOfMatrix(i),
          inputs[1].data<float>() + b_.OffsetOfMatrix(i),
          outputs[0].data<float>() + start, epilogue_.Operands(inputs)};
      if (epilogue_.residual != 0) operands.epilogue.residual += start;
      return operands;
    };
    // Threads take whole matrices if those divide well; otherwise each is
    // split.
    const int64_t batch = a_.batch_size();
    if (batch % threads_ != 0 && batch <= 4 * int64_t{threads_}) {
      for (int64_t i = 0; i < batch; ++i)
        product_.RunInParallel(matrix(i), floats);
      return absl::OkStatus();
    }
    ParallelFor(batch, kFlopsPerThread * batch / flops(),
                [&](int64_t begin, int64_t end) {
                  for (int64_t i = begin; i < end; ++i) {
                    product_.Run(
                        matrix(i),
                        floats + ThreadIndex() * product_.scratch_size());
                  }
                });
    return absl::OkStatus();
  }

 private:
  fused::View a_;
  fused::View b_;
  fused::Epilogue epilogue_;
  Product product_;
  int threads_ = ThreadCount();
};

}  // namespace

std::unique_ptr<Kernel> MakeUnpackedMatmul(const fused::View& a,
                                           const fused::View& b,
                                           const fused::Epilogue& epilogue) {
  return std::make_unique<UnpackedMatmul>(a, b, epilogue);
}

std::unique_ptr<Kernel> MakePackedMatmul(const fused::View& a,
                                         const fused::View& b,
                                         const fused::Epilogue& epilogue) {
  return std::make_unique<PackedMatmul>(a, b, epilogue);
}

}  // namespace regatta::cpu::avx2
