#include "ops/defs/halves.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "framework/base/half.h"
#include "framework/base/status_macros.h"

namespace regatta::ops {
namespace {

// Whether the op copies bytes, whatever their dtype. A pad makes some too.
bool OnlyCopies(const OpDef& def) {
  const OpKind kind = def.properties.kind;
  return kind == OpKind::kConstant || kind == OpKind::kAlias ||
         kind == OpKind::kView || kind == OpKind::kGather ||
         def.type == "concat" || def.type == "cache_write";
}

bool HasHalves(const Tensor& tensor) { return IsHalf(tensor.dtype()); }

Tensor RoomToWiden(const Tensor& tensor) {
  return HasHalves(tensor) ? Tensor({DataType::kFloat32, tensor.shape()})
                           : tensor;
}

// Rounding must not take a number in [0, 1) to 1.
void KeepBelowOne(DataType dtype, Tensor& floats) {
  const float last = 1 - (dtype == DataType::kFloat16 ? 0x1p-11F : 0x1p-8F);
  for (float& x : absl::MakeSpan(floats.data<float>(), floats.num_elements())) {
    x = std::min(x, last);
  }
}

}  // namespace

OpDef WithHalves(OpDef def) {
  if (OnlyCopies(def)) return def;
  def.evaluate = [evaluate = std::move(def.evaluate),
                  is_uniform = def.type == "random_uniform"](
                     const ir::Attrs& attrs, absl::Span<const Tensor> inputs,
                     absl::Span<Tensor> outputs) -> absl::Status {
    if (absl::c_none_of(inputs, HasHalves) &&
        absl::c_none_of(outputs, HasHalves)) {
      return evaluate(attrs, inputs, outputs);
    }
    std::vector<Tensor> operands;
    for (const Tensor& input : inputs) {
      Tensor& wide = operands.emplace_back(RoomToWiden(input));
      if (!HasHalves(input)) continue;
      HalvesToFloats(input.dtype(), input.bytes(), input.num_elements(),
                     wide.data<float>());
    }
    std::vector<Tensor> results;
    for (const Tensor& output : outputs) results.push_back(RoomToWiden(output));
    REGATTA_RETURN_IF_ERROR(evaluate(attrs, operands, absl::MakeSpan(results)));
    for (size_t i = 0; i < outputs.size(); ++i) {
      Tensor& output = outputs[i];
      if (!HasHalves(output)) continue;
      if (is_uniform) KeepBelowOne(output.dtype(), results[i]);
      FloatsToHalves(output.dtype(), results[i].data<float>(),
                     output.num_elements(), output.bytes());
    }
    return absl::OkStatus();
  };
  return def;
}

}  // namespace regatta::ops
