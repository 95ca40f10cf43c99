#include <string>
#include <vector>

#include "auto_parallel/spmd_rules/letters.h"
#include "auto_parallel/spmd_rules/rule_def.h"
#include "framework/base/status_macros.h"
#include "ops/defs/signatures.h"

namespace regatta::spmd {
namespace {

using ops::FactorKind;
using ops::Signature;

// Normalises the dimensions from `begin` on. The other inputs have as many
// elements as those, and each statistic has the dimensions before.
Described OverLastDims(const OpCall& call, int begin, int statistics) {
  const Shape& x = call.input(0);
  Ints axes = AllAxes(call.rank());
  axes.erase(axes.begin(), axes.begin() + begin);
  Signature signature =
      ops::ReduceSignature(x, axes, false, FactorKind::kWhole);
  const ops::TensorFactors rows = signature.results[0];
  signature.results = {signature.operands[0]};
  signature.results.resize(1 + statistics, rows);
  const int64_t width = NumElements(ops::Sizes(x).subspan(begin));
  for (int i = 1; i < std::ssize(call.inputs); ++i) {
    const Shape shape = call.inputs[i].value_or(Shape());
    if (call.has_input(i) && NumElements(shape) != width) {
      return Refuse("input ", i, " is ", ShapeToString(shape),
                    ", but must have ", width, " elements");
    }
    signature.operands.push_back(
        ops::AddFactors(signature, shape, FactorKind::kWhole));
  }
  return signature;
}

Described LayerNorm(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(const int begin,
                           call.Axis("begin_norm_axis", call.rank()));
  return OverLastDims(call, begin, 2);
}

Described RmsNorm(const OpCall& call) {
  if (call.rank() == 0) return Refuse("input 0 cannot be a scalar");
  return OverLastDims(call, call.rank() - 1, 1);
}

// The pattern of an image whose channels are `channels`.
absl::StatusOr<std::string> ImagePattern(const OpCall& call,
                                         std::string_view channels) {
  const std::string& format = call.attrs.String("data_format");
  if (format.starts_with("NC")) return absl::StrCat("n", channels, "S");
  if (format.starts_with('N') && format.ends_with('C')) {
    return absl::StrCat("nS", channels);
  }
  return Refuse("'data_format' must be like NCHW or NHWC");
}

// After y come the running and the batch's means and variances. In training
// these need the whole batch.
Described BatchNorm(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(const std::string x, ImagePattern(call, "c"));
  Letters letters(call);
  REGATTA_RETURN_IF_ERROR(letters.Match({x, "c", "c", "c", "c"}));
  const bool is_test =
      call.attrs.Bool("is_test") && !call.attrs.Bool("trainable_statistics");
  if (!is_test && !call.attrs.Bool("use_global_stats")) letters.SetWhole("nS");
  return letters.WithResults({x, "c", "c", "c", "c"});
}

Described InstanceNorm(const OpCall& call) {
  Letters letters(call);
  REGATTA_RETURN_IF_ERROR(letters.Match({"ncS", "c", "c"}));
  letters.SetWhole("S");
  return letters.WithResults({"ncS", "nc", "nc"});
}

Described GroupNorm(const OpCall& call) {
  if (call.attrs.Int("groups") < 1) return Refuse("'groups' must be positive");
  REGATTA_ASSIGN_OR_RETURN(const std::string x, ImagePattern(call, "(gk)"));
  Letters letters(call);
  letters.Define('g', call.attrs.Int("groups"));
  REGATTA_RETURN_IF_ERROR(letters.Match({x, "(gk)", "(gk)"}));
  letters.SetWhole("kS");
  return letters.WithResults({x, "ng", "ng"});
}

}  // namespace

std::vector<RuleDef> NormRules() {
  return {
      {"layer_norm",
       "x scale? bias?",
       LayerNorm,
       {{"begin_norm_axis", 1}},
       "epsilon"},
      {"fused_rms_norm", "x scale", RmsNorm},
      {"batch_norm",
       "x #mean #variance scale? bias?",
       BatchNorm,
       {{"is_test", false},
        {"use_global_stats", false},
        {"trainable_statistics", false},
        {"data_format", "NCHW"}},
       "momentum epsilon"},
      {"instance_norm", "x scale? bias?", InstanceNorm},
      {"group_norm",
       "x scale? bias?",
       GroupNorm,
       {{"groups", 1}, {"data_format", "NCHW"}},
       "epsilon"},
  };
}

}  // namespace regatta::spmd
