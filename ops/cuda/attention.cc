#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/base/half.h"
#include "ops/cuda/launch.h"
#include "ops/cuda/planners.h"
#include "ops/cuda/product.h"
#include "ops/defs/arithmetic.h"
#include "ops/rewrite/fused_ops.h"
#include "ops/rewrite/view.h"

namespace regatta::cuda {
namespace {

static_assert(static_cast<int>(fused::MaskKind::kFillWhereTrue) ==
              static_cast<int>(gpu::MaskKind::kFillWhereTrue));

// Added to a float32 score, a fill this low leaves nothing of it.
constexpr double kAbsorbingFill = -1e9;

// cuDNN scales the scores again, which must not overflow a finite fill.
constexpr double kLowestFill = -1e30;

// cuDNN plans for a larger batch, or more heads, and then fails to launch.
constexpr int64_t kMaxBatchOrHeads = 65535;

struct Mask {
  Matrices values;  // In the scores' shape.
  gpu::MaskKind kind;
  double fill = 0;
};

void AddMask(const Mask& mask, Address scores, const TensorType& type,
             Kernel& kernel) {
  Call<gpu::MaskArguments> call(
      {.walk = MakeWalk<1>(type.shape, {mask.values.view.strides}),
       .queries = type.shape[type.rank() - 2],
       .keys = type.shape.back(),
       .kind = mask.kind,
       .fill = mask.fill});
  call.Bind(call.scores, scores, type.dtype);
  call.Bind(call.mask, mask.values.start(), mask.values.dtype);
  call.AddTo(kernel, "mask_scores", PerElement(call.walk.count));
}

// As cuDNN takes it: four dimensions, with rows that are dense and aligned, and
// no stride of 0.
std::optional<Strided> ForCudnn(const Matrices& matrices) {
  Strided tensor{matrices.start(), matrices.view.shape, matrices.view.strides};
  if (tensor.shape.size() > 4 || tensor.strides.back() != 1 ||
      (tensor.shape.back() | matrices.view.offset) % 8 != 0) {
    return std::nullopt;
  }
  tensor.strides.insert(tensor.strides.begin(), 4 - tensor.shape.size(), 0);
  tensor.shape.insert(tensor.shape.begin(), 4 - tensor.shape.size(), 1);
  int64_t span = tensor.shape.back();
  for (int dim = 2; dim >= 0; --dim) {
    int64_t& stride = tensor.strides[dim];
    if (tensor.shape[dim] == 1) stride = span;
    if (stride == 0 || stride % 8 != 0) return std::nullopt;
    span = std::max(span, stride * tensor.shape[dim]);
  }
  return tensor;
}

class Planner {
 public:
  explicit Planner(const Request& op)
      : dtype_(op.outputs[0].dtype),
        q_{Address::Input(0), dtype_, fused::View::Read(op.attrs, "q")},
        k_{Address::Input(1), dtype_, fused::View::Read(op.attrs, "k")},
        v_{Address::Input(2), dtype_, fused::View::Read(op.attrs, "v")},
        out_{Address::Output(0), dtype_, fused::View::Read(op.attrs, "out")},
        scores_(q_.view.shape),
        scale_(op.attrs.Float("scale")),
        causal_(op.attrs.Bool("causal")) {
    scores_.back() = k_.view.columns();
    const Ints& kinds = op.attrs.IntList("masks");
    for (int i = 0; i < std::ssize(kinds); ++i) {
      masks_.push_back({{Address::Input(3 + i), op.inputs[3 + i].dtype,
                         fused::View::Read(op.attrs, absl::StrCat("mask", i))},
                        static_cast<gpu::MaskKind>(kinds[i]),
                        op.attrs.Float(absl::StrCat("fill", i))});
    }
  }

  Kernel Plan(Tier tier) const {
    Kernel kernel{
        .flops = ops::MultiplyAddFlops(NumElements(scores_),
                                       q_.view.columns() + v_.view.columns())};
    if (tier != Tier::kFused || !AddFused(kernel)) AddSeparate(tier, kernel);
    return kernel;
  }

 private:
  bool MasksCanBeAdded() const {
    return scores_.back() % 8 == 0 &&
           std::ranges::all_of(masks_, [&](const Mask& mask) {
             // A float16 bias would turn a low fill into an infinity.
             const bool fits =
                 dtype_ == DataType::kBFloat16 || std::isinf(mask.fill);
             return mask.kind == gpu::MaskKind::kAdd ||
                    (mask.fill <= kAbsorbingFill && fits);
           });
  }

  // All the masks as one to add, without the batch dimensions that none has.
  Strided AddBias(Kernel& kernel) const {
    TensorType type{dtype_, scores_};
    for (int dim = 0; dim < type.rank() - 2; ++dim) {
      const auto varies = [&](const Mask& mask) {
        return mask.values.view.strides[dim] != 0;
      };
      if (std::ranges::none_of(masks_, varies)) type.shape[dim] = 1;
    }
    Matrices first = masks_[0].values;
    first.view.shape = type.shape;
    if (masks_.size() == 1 && masks_[0].kind == gpu::MaskKind::kAdd) {
      if (const std::optional<Strided> bias = ForCudnn(first)) return *bias;
    }
    const Address bias = kernel.AddScratch(type.byte_size());
    AddZeros(bias, type.byte_size(), kernel);
    for (Mask mask : masks_) {
      if (std::isfinite(mask.fill))
        mask.fill = std::max(mask.fill, kLowestFill);
      AddMask(mask, bias, type, kernel);
    }
    return *ForCudnn({bias, dtype_, fused::View::Dense(type.shape)});
  }

  bool AddFused(Kernel& kernel) const {
    Matrices keys = k_;
    keys.view = k_.view.AsOperand(true, scores_);
    const std::optional<Strided> tensors[] = {ForCudnn(q_), ForCudnn(keys),
                                              ForCudnn(v_), ForCudnn(out_)};
    if (!IsHalf(dtype_) || scores_.back() == 1 ||
        !std::ranges::all_of(tensors, &std::optional<Strided>::has_value) ||
        (!masks_.empty() && !MasksCanBeAdded())) {
      return false;
    }
    const Shape& q = tensors[0]->shape;
    if (std::max(q[0], q[1]) > kMaxBatchOrHeads) return false;
    const Strided bias = masks_.empty() ? Strided() : AddBias(kernel);
    kernel.steps.emplace_back(Attention{dtype_, *tensors[0], *tensors[1],
                                        *tensors[2], *tensors[3], bias, scale_,
                                        causal_});
    return true;
  }

  // The scores stay wide until they are weights.
  void AddSeparate(Tier tier, Kernel& kernel) const {
    const TensorType type{WidenedType(dtype_), scores_};
    Matrices scores{kernel.AddScratch(type.byte_size()), type.dtype,
                    fused::View::Dense(scores_)};
    Epilogue none;
    AddProduct(q_, k_, scores, scale_, tier, none, kernel);
    for (const Mask& mask : masks_) AddMask(mask, scores.buffer, type, kernel);
    if (causal_) {
      AddMask({{{}, DataType::kBool, scores.view},
               gpu::MaskKind::kFillWhereFalse,
               -HUGE_VAL},
              scores.buffer, type, kernel);
    }
    AddSoftmax(scores.buffer, scores.buffer, type, type.rank() - 1, kernel);
    if (IsHalf(dtype_)) {
      Call<gpu::ConvertArguments> call({.count = type.num_elements()});
      call.Bind(call.from, scores.buffer, type.dtype);
      scores.buffer = kernel.AddScratch(call.count * SizeOf(dtype_));
      scores.dtype = dtype_;
      call.Bind(call.to, scores.buffer, dtype_);
      call.AddTo(kernel, "convert_floats", PerElement(call.count));
    }
    AddProduct(scores, v_, out_, 1, tier, none, kernel);
  }

  DataType dtype_;
  Matrices q_;
  Matrices k_;  // Transposed.
  Matrices v_;
  Matrices out_;
  Shape scores_;
  double scale_;
  bool causal_;
  std::vector<Mask> masks_;
};

Kernel PlanAttention(const Request& op) {
  const Planner planner(op);
  return WithFallbacks([&](Tier tier) { return planner.Plan(tier); });
}

constexpr OpPlanner kPlanners[] = {
    {fused::kAttentionOp, PlanAttention},
};

}  // namespace

absl::Span<const OpPlanner> AttentionPlanners() { return kPlanners; }

}  // namespace regatta::cuda
