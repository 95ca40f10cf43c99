#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "ops/cpu/avx2/rows.h"
#include "ops/cpu/factories.h"
#include "ops/cpu/kernel.h"
#include "ops/cpu/parallel.h"
#include "ops/cpu/request.h"

namespace regatta::cpu {
namespace {

constexpr int64_t kElementsPerThread = 4096;

class RowSoftmax : public Kernel {
 public:
  explicit RowSoftmax(int64_t width) : width_(width) {}

  std::string name() const override { return "avx2:softmax"; }
  bool CanOverwrite(int /*input*/) const override { return true; }

  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* /*scratch*/) override {
    const float* in = inputs[0].data<float>();
    float* out = outputs[0].data<float>();
    ParallelFor(inputs[0].num_elements() / width_, kElementsPerThread / width_,
                [&](int64_t begin, int64_t end) {
                  for (int64_t row = begin; row < end; ++row) {
                    avx2::SoftmaxRow(in + row * width_, out + row * width_,
                                     width_);
                  }
                });
    return absl::OkStatus();
  }

 private:
  int64_t width_;
};

}  // namespace

std::unique_ptr<Kernel> MakeRowSoftmax(const KernelRequest& request) {
  const Shape& shape = request.op.inputs[0].shape;
  const int64_t axis = request.op.attrs.Int("axis");
  if (request.kernels == KernelSet::kPlain || RowMajorStrides(shape)[axis] != 1)
    return nullptr;
  return std::make_unique<RowSoftmax>(shape[axis]);
}

}  // namespace regatta::cpu
