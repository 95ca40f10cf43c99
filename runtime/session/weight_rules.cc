#include "runtime/session/weight_rules.h"

#include <cstddef>

#include "framework/base/status_macros.h"
#include "framework/block_desc.h"
#include "framework/op_desc.h"
#include "ops/autodiff/match_weights.h"

namespace regatta {
namespace {

template <typename T>
std::vector<std::string> GlobsOf(
    const std::vector<std::pair<std::string, T>>& rules) {
  std::vector<std::string> globs;
  for (const auto& [glob, value] : rules) globs.push_back(glob);
  return globs;
}

}  // namespace

absl::Status ApplyWeightRules(const WeightRules& rules, const Model& model,
                              const std::vector<ModelTensor>& parameters,
                              ops::OptimizerOptions& optimizer) {
  auto& weights = optimizer.weights;
  for (const OpDesc& op : model.program.block(0).ops()) {
    if (op.type() != "builtin.parameter" ||
        op.Attr<bool>("need_clip", true).value_or(true)) {
      continue;
    }
    for (const std::string& name : op.OutputArgumentNames()) {
      weights[name].is_clipped = false;
    }
  }
  REGATTA_RETURN_IF_ERROR(ops::MatchWeights(
      parameters, "--lr-scale", GlobsOf(rules.rate_scales),
      [&](size_t rule, const std::string& name) {
        weights[name].rate_scale = rules.rate_scales[rule].second;
      }));
  REGATTA_RETURN_IF_ERROR(ops::MatchWeights(
      parameters, "--regularizer", GlobsOf(rules.regularizers),
      [&](size_t rule, const std::string& name) {
        weights[name].regularizer = rules.regularizers[rule].second;
      }));
  REGATTA_RETURN_IF_ERROR(
      ops::MatchWeights(parameters, "--no-decay", rules.undecayed,
                        [&](size_t, const std::string& name) {
                          weights[name].is_decayed = false;
                        }));
  return ops::MatchWeights(parameters, "--no-clip", rules.unclipped,
                           [&](size_t, const std::string& name) {
                             weights[name].is_clipped = false;
                           });
}

}  // namespace regatta
