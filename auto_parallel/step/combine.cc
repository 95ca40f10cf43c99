#include "auto_parallel/step/combine.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "auto_parallel/step/own_values.h"
#include "framework/base/status_macros.h"
#include "ops/autodiff/differentiate.h"
#include "ops/defs/gradient.h"
#include "ops/defs/op_def.h"
#include "ops/defs/registry.h"
#include "ops/defs/signatures.h"

namespace regatta {
namespace {

void Gradient(ops::GradientContext& op) {
  const ir::Attrs& attrs = op.attrs();
  ops::Term gradient = op.gradient();
  if (!attrs.Bool("shared_gradient")) {
    gradient = op.Emit(kCombineOp, {gradient}, attrs);
  } else if (attrs.String("mode") == "sum") {
    gradient = ops::Widened(gradient) * static_cast<double>(attrs.Int("count"));
  }
  op.Add(0, gradient);
}

ops::OpDef Definition() {
  return {
      .type = std::string(kCombineOp),
      .summary = "Combines a value over a step's microbatches",
      .infer =
          [](ops::Types inputs, const ir::Attrs&) {
            return std::vector<TensorType>(inputs.begin(), inputs.end());
          },
      .signature =
          [](const ops::OpView& op) {
            return ops::ElementwiseSignature({op.inputs[0].shape},
                                             op.outputs[0].shape);
          },
      .evaluate =
          [](const ir::Attrs&, absl::Span<const Tensor>, absl::Span<Tensor>) {
            return absl::InternalError("it needs all microbatches");
          },
      .is_random = true,  // So that it is never folded.
      .gradient = Gradient,
      // The host does it, by the reference kernels.
      .properties = {.operations = 400}};
}

}  // namespace

void RegisterCombineOp() {
  [[maybe_unused]] static const bool registered =
      ops::RegisterOp(Definition()).ok();
}

ir::ValueId AddCombine(ir::Function& function, ir::ValueId x,
                       std::string_view mode, int64_t count,
                       std::shared_ptr<const ir::Origin> origin) {
  RegisterCombineOp();
  const TensorType type = function.TypeOf(x);
  return function.AddOp(
      {.type = std::string(kCombineOp),
       .inputs = {x},
       .attrs = {{"mode", std::string(mode)}, {"count", count}},
       .origin = std::move(origin)},
      {type})[0];
}

bool IsCombine(const ir::Op& op) { return op.type == kCombineOp; }

bool HasCombine(const ir::Function& function) {
  return std::ranges::any_of(function.ops, IsCombine);
}

absl::Status MarkSharedGradients(ir::Module& module,
                                 const ir::ValueIds& own_values) {
  if (!HasCombine(module.function)) return absl::OkStatus();
  REGATTA_ASSIGN_OR_RETURN(const ops::GradientGraph gradients,
                           ops::Differentiate(module));
  const std::vector<bool> is_own =
      FindOwnValues(gradients.function, own_values);
  for (ir::Op& op : module.function.ops) {
    if (!IsCombine(op)) continue;
    const ir::ValueId gradient = gradients.gradients[op.outputs[0]];
    if (gradient != ir::kNoValue && !is_own[gradient]) {
      op.attrs.Set("shared_gradient", true);
    }
  }
  return absl::OkStatus();
}

}  // namespace regatta
