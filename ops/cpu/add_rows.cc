#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "ops/cpu/factories.h"
#include "ops/cpu/parallel.h"

namespace regatta::cpu {
namespace {

constexpr int64_t kElementsPerThread = 1 << 15;
constexpr int kBase = 2;

template <typename Index>
class AddRows : public Kernel {
 public:
  explicit AddRows(const ops::OpView& op)
      : rows_(op.outputs[0].shape[0]),
        width_(op.outputs[0].num_elements() / rows_),
        offset_(op.attrs.Int("offset")),
        extent_(op.attrs.Int("extent") > 0 ? op.attrs.Int("extent") : rows_),
        lowest_(op.attrs.Bool("from_end") ? -extent_ : 0) {}

  std::string name() const override { return "add_rows"; }
  bool CanOverwrite(int input) const override { return input == kBase; }

  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* /*scratch*/) override {
    const absl::Span<const Index> indices(inputs[0].data<Index>(),
                                          inputs[0].num_elements());
    for (const int64_t index : indices) {
      if (index >= lowest_ && index < extent_) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          "index ", index, " is out of range for an axis of size ", extent_));
    }
    float* result = outputs[0].data<float>();
    const float* base =
        inputs.size() > kBase ? inputs[kBase].data<float>() : nullptr;
    // Each row is one thread's, so its sum has the same order on any number.
    ParallelFor(
        rows_, kElementsPerThread / width_, [&](int64_t begin, int64_t end) {
          if (base == nullptr) {
            std::fill(result + begin * width_, result + end * width_, 0.0F);
          } else if (base != result) {
            std::copy(base + begin * width_, base + end * width_,
                      result + begin * width_);
          }
          const float* addend = inputs[1].data<float>();
          for (const int64_t index : indices) {
            const int64_t row = (index < 0 ? index + extent_ : index) - offset_;
            if (row >= begin && row < end) {
              float* sum = result + row * width_;
              for (int64_t i = 0; i < width_; ++i) sum[i] += addend[i];
            }
            addend += width_;
          }
        });
    return absl::OkStatus();
  }

 private:
  int64_t rows_;
  int64_t width_;
  int64_t offset_;
  int64_t extent_;
  int64_t lowest_;
};

}  // namespace

std::unique_ptr<Kernel> MakeAddRows(const KernelRequest& request) {
  if (request.op.inputs[0].dtype == DataType::kInt32) {
    return std::make_unique<AddRows<int32_t>>(request.op);
  }
  return std::make_unique<AddRows<int64_t>>(request.op);
}

}  // namespace regatta::cpu
