#include "auto_parallel/partition/local_op.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/reshard/geometry.h"
#include "ops/defs/op_def.h"
#include "ops/defs/registry.h"

namespace regatta {
namespace {

struct Shards {
  std::vector<TensorType> types;
  std::vector<Ints> offsets;
};

Shards ShardsOf(const ir::Function& function, const ir::ValueIds& values,
                const LayoutIds& layouts, const Plan& plan,
                Coordinates device) {
  Shards shards;
  for (size_t i = 0; i < values.size(); ++i) {
    const Layout& layout = plan.layouts[layouts[i]];
    shards.types.push_back(
        {function.TypeOf(values[i]).dtype, ShardShape(layout, device)});
    shards.offsets.push_back(ShardOffsets(layout, device));
  }
  return shards;
}

std::optional<ReshardStep> HaloStep(const ops::Signature& signature,
                                    const Layout& image) {
  ReshardStep step{StepKind::kHalo, {}, image, image};
  for (int dim = 0; dim < image.rank(); ++dim) {
    const Axes axes = AxesOf(image.dim(dim));
    if (axes.empty()) continue;
    const ops::Factor& factor =
        signature.factors[signature.operands[0][dim][0]];
    const ops::Window pointwise{.input_size = factor.size};
    if (factor.window.value_or(pointwise) == pointwise) continue;
    step.halos.push_back({dim, factor.size, factor.window.value_or(pointwise)});
    step.axes.insert(step.axes.end(), axes.begin(), axes.end());
  }
  if (step.halos.empty()) return std::nullopt;
  return step;
}

absl::Status RuleMismatch(const ir::Op& op, const Plan& plan,
                          const OpSplit& split, const absl::Status& cause) {
  std::string layouts;
  for (LayoutId operand : split.operands) {
    absl::StrAppend(&layouts, " ",
                    LayoutToString(plan.layouts[operand], plan.mesh));
  }
  return absl::InternalError(absl::StrCat(
      DescribeOp(op), ": the factors of ", op.type,
      " do not fit its shards for operands", layouts, ": ",
      cause.ok() ? "its results have other shapes" : cause.message()));
}

}  // namespace

absl::StatusOr<LocalOp> Localize(const ir::Function& function, const ir::Op& op,
                                 const Plan& plan, const OpSplit& split,
                                 Coordinates device) {
  Ints factor_sizes;
  bool is_split = false;
  for (const DimLayout& factor : split.assignment.factors) {
    factor_sizes.push_back(ShardSize(factor, device));
    is_split |= !AxesOf(factor).empty();
  }
  if (!is_split) return LocalOp{.outputs = function.TypesOf(op.outputs)};

  Shards inputs = ShardsOf(function, op.inputs, split.operands, plan, device);
  const Shards outputs =
      ShardsOf(function, op.outputs, split.results, plan, device);
  LocalOp local{.outputs = outputs.types};
  if (!op.inputs.empty()) {
    local.halo = HaloStep(plan.signatures[split.signature],
                          plan.layouts[split.operands[0]]);
  }
  if (local.halo) {
    for (const Halo& halo : local.halo->halos) {
      const Interval bounds = HaloBounds(halo, local.halo->from, device);
      inputs.types[0].shape[halo.dim] = bounds.size();
      inputs.offsets[0][halo.dim] = bounds.begin;
    }
  }
  local.is_idle = std::ranges::all_of(
      local.outputs,
      [](const TensorType& type) { return type.num_elements() == 0; });
  if (local.is_idle) return local;

  const ops::OpDef& def = *ops::FindOp(op.type);
  ir::Attrs attrs = op.attrs;
  if (def.localize) {
    def.localize(
        {function.TypesOf(op.inputs), function.TypesOf(op.outputs), op.attrs},
        {inputs.types, outputs.types, factor_sizes, inputs.offsets,
         outputs.offsets},
        attrs);
  }
  const auto inferred = def.infer(inputs.types, attrs);
  if (!inferred.ok() || *inferred != local.outputs) {
    return RuleMismatch(op, plan, split, inferred.status());
  }
  local.attrs = std::move(attrs);
  return local;
}

}  // namespace regatta
