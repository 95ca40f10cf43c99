#include "ops/cpu/widened.h"

#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "framework/base/half.h"
#include "framework/base/status_macros.h"
#include "framework/base/tensor.h"
#include "ops/cpu/parallel.h"
#include "ops/cpu/sizes.h"

namespace regatta::cpu {
namespace {

constexpr int64_t kElementsPerThread = 1 << 15;
constexpr int64_t kHalfBytes = 2;
constexpr int64_t kNoCopy = -1;

TensorType Wide(const TensorType& type) {
  return {WidenedType(type.dtype), type.shape};
}

void WidenInto(const Tensor& halves, Tensor& floats) {
  ParallelFor(halves.num_elements(), kElementsPerThread,
              [&](int64_t begin, int64_t end) {
                HalvesToFloats(halves.dtype(),
                               halves.bytes() + kHalfBytes * begin, end - begin,
                               floats.data<float>() + begin);
              });
}

void RoundInto(const Tensor& floats, Tensor& halves) {
  ParallelFor(halves.num_elements(), kElementsPerThread,
              [&](int64_t begin, int64_t end) {
                FloatsToHalves(halves.dtype(), floats.data<float>() + begin,
                               end - begin,
                               halves.bytes() + kHalfBytes * begin);
              });
}

class Widened : public Kernel {
 public:
  Widened(std::unique_ptr<Kernel> inner, const KernelRequest& request,
          Widen widen)
      : inner_(std::move(inner)), widens_inputs_(widen == Widen::kAll) {
    Reserve(inner_->scratch_bytes());
    for (int i = 0; i < std::ssize(request.op.inputs); ++i) {
      const bool is_packed = request.is_weight[i] && inner_->PackingOf(i);
      copies_.push_back(widens_inputs_ && !is_packed
                            ? ReserveCopy(request.op.inputs[i])
                            : kNoCopy);
    }
    result_copy_ = ReserveCopy(request.op.outputs[0]);
  }

  std::string name() const override {
    return inner_->name() + (widens_inputs_ ? " widened" : " rounded");
  }
  int64_t flops() const override { return inner_->flops(); }
  int64_t scratch_bytes() const override { return scratch_bytes_; }

  std::optional<Packing> PackingOf(int input) const override {
    std::optional<Packing> packing = inner_->PackingOf(input);
    if (!packing || !widens_inputs_) return packing;
    packing->pack = [pack = std::move(packing->pack)](const Tensor& weight,
                                                      std::byte* packed) {
      if (!IsHalf(weight.dtype())) return pack(weight, packed);
      Tensor floats(Wide(weight.type()));
      WidenInto(weight, floats);
      return pack(floats, packed);
    };
    return packing;
  }

  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* scratch) override {
    std::vector<Tensor> operands(inputs.begin(), inputs.end());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (copies_[i] == kNoCopy) continue;
      operands[i] = Tensor(Wide(inputs[i].type()), scratch + copies_[i]);
      WidenInto(inputs[i], operands[i]);
    }
    if (result_copy_ == kNoCopy) return inner_->Run(operands, outputs, scratch);
    Tensor result(Wide(outputs[0].type()), scratch + result_copy_);
    REGATTA_RETURN_IF_ERROR(inner_->Run(operands, {&result, 1}, scratch));
    RoundInto(result, outputs[0]);
    return absl::OkStatus();
  }

 private:
  int64_t Reserve(int64_t bytes) {
    const int64_t padded = RoundUp(bytes, FloatBytes(kFloatsPerCacheLine));
    return std::exchange(scratch_bytes_, scratch_bytes_ + padded);
  }
  int64_t ReserveCopy(const TensorType& type) {
    return IsHalf(type.dtype) ? Reserve(Wide(type).byte_size()) : kNoCopy;
  }

  std::unique_ptr<Kernel> inner_;
  bool widens_inputs_;
  int64_t scratch_bytes_ = 0;
  std::vector<int64_t> copies_;  // Where each input's is in the scratch.
  int64_t result_copy_ = kNoCopy;
};

}  // namespace

std::unique_ptr<Kernel> MakeWidened(
    const KernelRequest& request, Widen widen,
    absl::FunctionRef<std::unique_ptr<Kernel>(const KernelRequest&)> make) {
  std::vector<TensorType> inputs;
  for (const TensorType& type : request.op.inputs) {
    inputs.push_back(widen == Widen::kAll ? Wide(type) : type);
  }
  const TensorType outputs[] = {Wide(request.op.outputs[0])};
  std::unique_ptr<Kernel> inner = make({request.type,
                                        {inputs, outputs, request.op.attrs},
                                        request.is_weight,
                                        request.kernels});
  if (inner == nullptr) return nullptr;
  return std::make_unique<Widened>(std::move(inner), request, widen);
}

}  // namespace regatta::cpu
