#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "ops/cpu/factories.h"
#include "ops/cpu/kernel.h"
#include "ops/cpu/request.h"
#include "ops/defs/op_def.h"

namespace regatta::cpu {
namespace {

template <typename Index>
class Scatter : public Kernel {
 public:
  Scatter(const ops::OpView& op, std::unique_ptr<Kernel> exact)
      : exact_(std::move(exact)) {
    const TensorType& x = op.inputs[0];
    const int64_t axis = op.attrs.Int("axis");
    rows_ = x.shape[axis];
    row_bytes_ = RowMajorStrides(x.shape)[axis] * SizeOf(x.dtype);
    lowest_ = op.attrs.Bool("from_end") ? -rows_ : 0;
  }

  std::string name() const override { return "scatter"; }
  bool CanOverwrite(int input) const override { return input == 0; }

  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* scratch) override {
    const absl::Span<const Index> indices(inputs[1].data<Index>(),
                                          inputs[1].num_elements());
    const auto [least, most] = std::ranges::minmax(indices);
    if (least < lowest_ || most >= rows_) {
      return exact_->Run(inputs, outputs, scratch);
    }
    std::byte* result = outputs[0].bytes();
    const int64_t bytes = outputs[0].byte_size();
    if (result != inputs[0].bytes())
      std::memcpy(result, inputs[0].bytes(), bytes);
    const std::byte* update = inputs[2].bytes();
    for (int64_t first = 0; first < bytes; first += rows_ * row_bytes_) {
      for (const int64_t index : indices) {
        const int64_t row = index < 0 ? index + rows_ : index;
        std::memcpy(result + first + row * row_bytes_, update, row_bytes_);
        update += row_bytes_;
      }
    }
    return absl::OkStatus();
  }

 private:
  std::unique_ptr<Kernel> exact_;
  int64_t rows_;
  int64_t row_bytes_;
  int64_t lowest_;
};

class CacheWrite : public Kernel {
 public:
  explicit CacheWrite(std::unique_ptr<Kernel> exact)
      : exact_(std::move(exact)) {}

  std::string name() const override { return "cache_write"; }
  bool CanOverwrite(int input) const override { return input == 0; }

  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* scratch) override {
    return exact_->Run(inputs, outputs, scratch);
  }

 private:
  std::unique_ptr<Kernel> exact_;
};

}  // namespace

std::unique_ptr<Kernel> MakeCacheWrite(std::unique_ptr<Kernel> exact) {
  return std::make_unique<CacheWrite>(std::move(exact));
}

std::unique_ptr<Kernel> MakeScatter(const KernelRequest& request,
                                    std::unique_ptr<Kernel> exact) {
  if (request.op.inputs[1].dtype == DataType::kInt32) {
    return std::make_unique<Scatter<int32_t>>(request.op, std::move(exact));
  }
  return std::make_unique<Scatter<int64_t>>(request.op, std::move(exact));
}

}  // namespace regatta::cpu
