#include "ops/rewrite/fused_ops.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "ir/core/attrs.h"

namespace regatta::fused {
namespace {

// In the order of Activation::Kind.
constexpr std::array<const char*, 8> kActivationNames = {
    "",        "relu", "clamp",    "gated_clamp",
    "sigmoid", "silu", "gelu_erf", "gelu_tanh"};

}  // namespace

Epilogue Epilogue::Read(const ir::Attrs& attrs) {
  const auto operand = [&](std::string_view name) {
    return static_cast<int>(attrs.Int(name));
  };
  const auto number = [&](std::string_view name) {
    return static_cast<float>(attrs.Float(name));
  };
  const auto kind = static_cast<Activation::Kind>(
      std::ranges::find(kActivationNames, attrs.String("activation")) -
      kActivationNames.begin());
  return {
      operand("bias"),
      operand("residual"),
      operand("scale"),
      operand("shift"),
      {kind, number("slope"), number("offset"), number("low"), number("high")}};
}

void Epilogue::Write(ir::Attrs& attrs) const {
  if (bias != 0) attrs.Set("bias", bias);
  if (residual != 0) attrs.Set("residual", residual);
  if (scale != 0) attrs.Set("scale", scale);
  if (shift != 0) attrs.Set("shift", shift);
  if (activation.kind == Activation::Kind::kNone) return;
  attrs.Set("activation", kActivationNames[static_cast<int>(activation.kind)]);
  if (activation.kind == Activation::Kind::kClamp ||
      activation.kind == Activation::Kind::kGatedClamp) {
    attrs.Set("slope", double{activation.slope});
    attrs.Set("offset", double{activation.offset});
    attrs.Set("low", double{activation.low});
    attrs.Set("high", double{activation.high});
  }
}

EpilogueOperands Epilogue::Operands(absl::Span<const Tensor> inputs) const {
  const auto data = [&](int operand) {
    return operand == 0 ? nullptr : inputs[operand].data<float>();
  };
  return {data(bias), data(residual), data(scale), data(shift)};
}

}  // namespace regatta::fused
