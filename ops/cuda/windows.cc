// Convolution and pooling.

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string_view>
#include <utility>

#include "absl/types/span.h"
#include "ops/cuda/copy.h"
#include "ops/cuda/launch.h"
#include "ops/cuda/planners.h"
#include "ops/cuda/product.h"
#include "ops/defs/arithmetic.h"
#include "ops/rewrite/fused_ops.h"
#include "ops/rewrite/view.h"

namespace regatta::cuda {
namespace {

using Result = Convolution::Result;
constexpr int kFirstImageDim = 2;

bool HasChannelsLast(const Request& op) {
  return op.type == fused::kConvOp || op.type == fused::kConvTransposeOp ||
         op.type == fused::kPoolOp;
}

// These three take or give lists with the channels second.
Ints ChannelsSecond(Ints list, bool were_last) {
  if (were_last) std::rotate(list.begin() + 1, list.end() - 1, list.end());
  return list;
}

Strided Image(Address address, const Shape& shape, bool channels_last) {
  Shape stored = shape;
  if (channels_last)
    std::rotate(stored.begin() + 1, stored.begin() + 2, stored.end());
  return {address, shape,
          ChannelsSecond(RowMajorStrides(stored), channels_last)};
}

// Puts 1s before the image dimensions, until there are `count`.
Shape Lifted(Shape shape, int64_t count) {
  const int64_t missing =
      std::max<int64_t>(count + kFirstImageDim - std::ssize(shape), 0);
  shape.insert(shape.begin() + kFirstImageDim, missing, 1);
  return shape;
}

Ints ListOf(const ir::Attrs& attrs, std::string_view name, int64_t count,
            int64_t otherwise) {
  Ints list = attrs.IntList(name);
  list.insert(list.begin(), count - list.size(), otherwise);
  return list;
}

void ReadSlides(const ir::Attrs& attrs, const Shape& x, const Shape& y,
                absl::Span<const int64_t> window, gpu::Slide* slides) {
  for (int d = 0; d < gpu::kImageDims; ++d) {
    const auto entry = [&](std::string_view name, int64_t otherwise) {
      return ListOf(attrs, name, gpu::kImageDims, otherwise)[d];
    };
    slides[d] = {x[kFirstImageDim + d],
                 y[kFirstImageDim + d],
                 window[d],
                 entry("strides", 1),
                 entry("dilations", 1),
                 entry("pads_before", 0),
                 entry("counted_before", 0),
                 entry("counted_after", 0)};
  }
}

// Any of the convolution ops, as cuDNN sees it, on `dims` image dimensions or
// more.
Convolution ReadConvolution(const Request& op, int64_t dims) {
  const bool last = HasChannelsLast(op);
  const auto tensor = [&](Address address, bool channels_last) {
    const TensorType& type = address.space == Address::Space::kInput
                                 ? op.inputs[address.index]
                                 : op.outputs[0];
    return Image(address,
                 Lifted(ChannelsSecond(type.shape, channels_last), dims),
                 channels_last);
  };
  Convolution conv{.dtype = op.outputs[0].dtype};
  Address x = Address::Input(0);
  Address w = Address::Input(1);
  Address y = Address::Output(0);
  if (op.type.ends_with("conv_transpose")) {
    conv.result = Result::kGradientOfX;
    std::swap(x, y);
  } else if (op.type == "conv_weight_grad") {
    conv.result = Result::kGradientOfW;
    std::swap(w, y);
  }
  conv.x = tensor(x, last);
  conv.w = tensor(w, op.attrs.Bool("filters_last"));
  conv.y = tensor(y, last);
  const int64_t count = std::ssize(conv.x.shape) - kFirstImageDim;
  conv.strides = ListOf(op.attrs, "strides", count, 1);
  conv.dilations = ListOf(op.attrs, "dilations", count, 1);
  conv.pads = ListOf(op.attrs, "pads_before", count, 0);
  return conv;
}

void AddPlainConv(const Request& op, Kernel& kernel) {
  const Convolution conv = ReadConvolution(op, gpu::kImageDims);
  const int64_t groups = op.attrs.Int("groups");
  Call<gpu::ConvArguments> call({.batch = conv.x.shape[0],
                                 .groups = groups,
                                 .channels = conv.w.shape[1],
                                 .filters = conv.w.shape[0] / groups});
  const auto bind = [&](gpu::ConvArguments::Tensor& field,
                        const Strided& tensor) {
    call.Bind(field.elements, tensor.address, conv.dtype);
    std::ranges::copy(tensor.strides, field.strides);
  };
  bind(call.x, conv.x);
  bind(call.w, conv.w);
  bind(call.y, conv.y);
  ReadSlides(op.attrs, conv.x.shape, conv.y.shape,
             absl::MakeConstSpan(conv.w.shape).subspan(kFirstImageDim),
             call.slides);
  constexpr const char* kFunctions[] = {"plain_conv", "plain_conv_x_gradient",
                                        "plain_conv_w_gradient"};
  call.AddTo(kernel, kFunctions[static_cast<int>(conv.result)],
             PerElement(op.outputs[0].num_elements()));
}

int64_t ExtentOf(const Convolution& conv, size_t d) {
  return (conv.w.shape[kFirstImageDim + d] - 1) * conv.dilations[d] + 1;
}

// Whether padding both sides alike gives y's shape, and leaves no window empty.
bool PadsEvenly(const Convolution& conv) {
  for (size_t d = 0; d < conv.pads.size(); ++d) {
    const int64_t room =
        conv.x.shape[kFirstImageDim + d] + 2 * conv.pads[d] - ExtentOf(conv, d);
    if (room < 0 || conv.pads[d] >= ExtentOf(conv, d) ||
        room / conv.strides[d] + 1 != conv.y.shape[kFirstImageDim + d]) {
      return false;
    }
  }
  return true;
}

// Works on a copy of x that holds just what the windows cover.
void AddPaddedConv(Convolution conv, bool channels_last, Kernel& kernel) {
  const int64_t bytes = SizeOf(conv.dtype);
  Strided inside = conv.x;
  const int64_t x_bytes = NumElements(inside.shape) * bytes;
  Shape shape = conv.x.shape;
  for (size_t d = 0; d < conv.pads.size(); ++d) {
    const size_t dim = kFirstImageDim + d;
    shape[dim] = (conv.y.shape[dim] - 1) * conv.strides[d] + ExtentOf(conv, d);
    inside.shape[dim] =
        std::clamp<int64_t>(shape[dim] - conv.pads[d], 0, inside.shape[dim]);
  }
  conv.x = Image(kernel.AddScratch(NumElements(shape) * bytes), shape,
                 channels_last);
  Strided copy{conv.x.address, inside.shape, conv.x.strides};
  for (size_t d = 0; d < conv.pads.size(); ++d) {
    copy.address.offset += std::exchange(conv.pads[d], 0) *
                           copy.strides[kFirstImageDim + d] * bytes;
  }
  if (conv.result == Result::kGradientOfX) {
    kernel.steps.emplace_back(conv);
    AddZeros(inside.address, x_bytes, kernel);
    AddCopy(copy, inside, bytes, kernel);
  } else {
    AddZeros(conv.x.address, NumElements(shape) * bytes, kernel);
    AddCopy(inside, copy, bytes, kernel);
    kernel.steps.emplace_back(conv);
  }
}

// With channels last, a window of one tap on every pixel is a matmul.
bool IsMatmul(const Request& op, const Convolution& conv) {
  const auto all = [](const Ints& list, int64_t value) {
    return std::ranges::count(list, value) == std::ssize(list);
  };
  const Shape& w = conv.w.shape;
  return op.type == fused::kConvOp && op.attrs.Int("groups") == 1 &&
         NumElements(w) == w[0] * w[1] && all(conv.strides, 1) &&
         all(conv.pads, 0) && PadsEvenly(conv);
}

void AddLibraryConv(const Request& op, Tier tier, Epilogue& epilogue,
                    Kernel& kernel) {
  Convolution conv = ReadConvolution(op, 2);
  const DataType dtype = conv.dtype;
  if (IsMatmul(op, conv)) {
    const int64_t filters = conv.w.shape[0];
    const int64_t channels = conv.w.shape[1];
    const int64_t pixels = NumElements(conv.y.shape) / filters;
    AddProduct({conv.x.address, dtype, fused::View::Dense({pixels, channels})},
               {conv.w.address, dtype, {{channels, filters}, {1, channels}}},
               {conv.y.address, dtype, fused::View::Dense({pixels, filters})},
               tier, epilogue, kernel);
    return;
  }
  // cuDNN wants all three tensors in one order.
  const bool last = HasChannelsLast(op);
  if (last && !op.attrs.Bool("filters_last")) {
    const Strided moved =
        Image(kernel.AddScratch(op.inputs[1].byte_size()), conv.w.shape, true);
    AddCopy(std::exchange(conv.w, moved), moved, SizeOf(dtype), kernel);
  }
  if (tier == Tier::kFused && conv.result == Result::kY) {
    conv.bias = std::exchange(epilogue.bias, {});
    conv.residual = std::exchange(epilogue.residual, {});
    conv.relu = epilogue.activation.kind == fused::Activation::Kind::kRelu;
    if (conv.relu) epilogue.activation = {};
  }
  if (PadsEvenly(conv)) {
    kernel.steps.emplace_back(conv);
  } else {
    AddPaddedConv(conv, last, kernel);
  }
}

Kernel PlanConv(const Request& op) {
  const Convolution conv = ReadConvolution(op, 1);
  const bool has_terms =
      op.inputs[0].num_elements() > 0 && op.inputs[1].num_elements() > 0;
  const int64_t terms =
      has_terms ? NumElements(conv.w.shape) / conv.w.shape[0] : 0;
  return WithFallbacks([&](Tier tier) {
    Kernel kernel{.flops =
                      ops::MultiplyAddFlops(NumElements(conv.y.shape), terms)};
    Epilogue epilogue = Epilogue::Read(op.attrs);
    if (tier == Tier::kPlain || !has_terms) {
      AddPlainConv(op, kernel);
    } else {
      AddLibraryConv(op, tier, epilogue, kernel);
    }
    AddEpilogue(epilogue, op.outputs[0], kernel);
    return kernel;
  });
}

Kernel PlanPool(const Request& op) {
  const bool last = HasChannelsLast(op);
  const bool is_gradient = op.type.ends_with("_grad");
  const TensorType& result = op.outputs[0];
  const auto lifted = [&](const TensorType& type) {
    return Lifted(ChannelsSecond(type.shape, last), gpu::kImageDims);
  };
  const Shape x = lifted(is_gradient ? result : op.inputs[0]);
  const Shape y = lifted(is_gradient ? op.inputs.back() : result);
  Call<gpu::PoolArguments> call(
      {.outer = last ? x[0] : x[0] * x[1],
       .inner = last ? x[1] : 1,
       .is_average = op.attrs.String("mode") == "avg"});
  ReadSlides(op.attrs, x, y, ListOf(op.attrs, "window", gpu::kImageDims, 1),
             call.slides);
  call.Bind(call.x, Address::Input(0), result.dtype);
  Kernel kernel;
  if (is_gradient) {
    call.Bind(call.y, Address::Input(static_cast<int>(op.inputs.size()) - 1),
              result.dtype);
    call.Bind(call.x_gradient, Address::Output(0), result.dtype);
    call.AddTo(kernel, "pool_gradient", PerElement(result.num_elements()));
  } else {
    call.Bind(call.y, Address::Output(0), result.dtype);
    const int64_t pack = PackFor(result.dtype, call.inner);
    call.AddTo(kernel, PackedName("pool", result.dtype, pack),
               PerElement(result.num_elements() / pack));
  }
  return kernel;
}

constexpr OpPlanner kPlanners[] = {
    {"conv", PlanConv},
    {"conv_transpose", PlanConv},
    {"conv_weight_grad", PlanConv},
    {fused::kConvOp, PlanConv},
    {fused::kConvTransposeOp, PlanConv},
    {"avg_pool_grad", PlanPool},
    {"max_pool_grad", PlanPool},
    {"pool", PlanPool},
    {fused::kPoolOp, PlanPool},
};

}  // namespace

absl::Span<const OpPlanner> WindowPlanners() { return kPlanners; }

}  // namespace regatta::cuda
