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
#include "ops/cpu/parallel.h"
#include "ops/cpu/request.h"
#include "ops/defs/op_def.h"

namespace regatta::cpu {
namespace {

constexpr int64_t kBytesPerThread = 1 << 16;

template <typename Index>
class Gather : public Kernel {
 public:
  Gather(const ops::OpView& op, std::unique_ptr<Kernel> exact)
      : exact_(std::move(exact)), offset_(op.attrs.Int("offset")) {
    const TensorType& table = op.inputs[0];
    const int64_t axis = op.attrs.Int("axis");
    rows_ = table.shape[axis];
    row_bytes_ = RowMajorStrides(table.shape)[axis] * SizeOf(table.dtype);
    extent_ = op.attrs.Int("extent") != 0 ? op.attrs.Int("extent") : rows_;
    lowest_ = op.attrs.Bool("from_end") ? -extent_ : 0;
  }

  std::string name() const override { return "gather"; }
  bool ReadsUnaligned(int input) const override { return input == 0; }

  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* scratch) override {
    const absl::Span<const Index> indices(inputs[1].data<Index>(),
                                          inputs[1].num_elements());
    const auto [least, most] = std::ranges::minmax(indices);
    if (least < lowest_ || most >= extent_) {
      return exact_->Run(inputs, outputs, scratch);
    }
    ParallelFor(outputs[0].byte_size() / row_bytes_,
                kBytesPerThread / row_bytes_, [&](int64_t begin, int64_t end) {
                  CopyRows(inputs[0].bytes(), indices, begin, end,
                           outputs[0].bytes());
                });
    return absl::OkStatus();
  }

 private:
  void CopyRows(const std::byte* table, absl::Span<const Index> indices,
                int64_t begin, int64_t end, std::byte* result) const {
    const int64_t count = std::ssize(indices);
    table += begin / count * rows_ * row_bytes_;
    int64_t place = begin % count;
    for (int64_t i = begin; i < end; ++i) {
      const int64_t index = indices[place];
      const int64_t row = (index < 0 ? index + extent_ : index) - offset_;
      std::byte* to = result + i * row_bytes_;
      if (row < 0 || row >= rows_) {
        std::memset(to, 0, row_bytes_);
      } else if (row_bytes_ == sizeof(float)) {  // One move, and no call.
        std::memcpy(to, table + row * sizeof(float), sizeof(float));
      } else {
        std::memcpy(to, table + row * row_bytes_, row_bytes_);
      }
      if (++place == count) {
        place = 0;
        table += rows_ * row_bytes_;
      }
    }
  }

  std::unique_ptr<Kernel> exact_;
  int64_t offset_;
  int64_t rows_;
  int64_t row_bytes_;
  int64_t extent_;
  int64_t lowest_;
};

}  // namespace

std::unique_ptr<Kernel> MakeGather(const KernelRequest& request,
                                   std::unique_ptr<Kernel> exact) {
  if (request.op.inputs[1].dtype == DataType::kInt32) {
    return std::make_unique<Gather<int32_t>>(request.op, std::move(exact));
  }
  return std::make_unique<Gather<int64_t>>(request.op, std::move(exact));
}

}  // namespace regatta::cpu
