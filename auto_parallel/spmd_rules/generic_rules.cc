#include <algorithm>
#include <optional>
#include <vector>

#include "auto_parallel/spmd_rules/rule_def.h"
#include "framework/base/status_macros.h"
#include "ops/defs/signatures.h"

namespace regatta::spmd {
namespace {

// These rules stand for any op. Outputs that are not given are like input 0.
absl::StatusOr<std::vector<Shape>> OutputsOf(const OpCall& call) {
  constexpr int64_t kMaxOutputs = 1024;
  const int64_t count = call.attrs.Int("num_outputs");
  if (count < 1 || count > kMaxOutputs) {
    return Refuse("'num_outputs' must be from 1 to ", kMaxOutputs);
  }
  std::vector<Shape> outputs;
  for (const auto& shape : call.outputs) {
    outputs.push_back(shape.value_or(call.input(0)));
  }
  outputs.resize(std::max<size_t>(count, outputs.size()), call.input(0));
  return outputs;
}

Described Replicated(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(const std::vector<Shape> outputs, OutputsOf(call));
  return ops::WholeSignature(call.PresentInputs(), outputs);
}

// The batch is dimension 0 of every tensor that agrees with input 0 there.
Described DataParallel(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(Description description, Replicated(call));
  if (call.rank() == 0) return description;
  ops::Signature& signature = description.signature;
  const int batch = signature.operands[0][0][0];
  signature.factors[batch].kind = ops::FactorKind::kParallel;
  for (auto* tensors : {&signature.operands, &signature.results}) {
    for (ops::TensorFactors& tensor : *tensors) {
      if (!tensor.empty() &&
          signature.factors[tensor[0][0]].size == call.input(0)[0]) {
        tensor[0] = {batch};
      }
    }
  }
  return description;
}

// Sizes that depend on the data are their upper bounds, unless they are given.
ops::Signature DataDependent(const OpCall& call, std::vector<Shape> outputs) {
  for (size_t i = 0; i < std::min(outputs.size(), call.outputs.size()); ++i) {
    const std::optional<Shape>& given = call.outputs[i];
    if (given && given->size() == outputs[i].size()) outputs[i] = *given;
  }
  return ops::WholeSignature({call.input(0)}, outputs);
}

Described Nonzero(const OpCall& call) {
  return DataDependent(call, {Shape{NumElements(call.input(0)), call.rank()}});
}

// The outputs are the values, their indices, the inverse and the counts.
Described Unique(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(const Ints axes,
                           call.DistinctAxes("axis", call.rank()));
  if (axes.size() > 1) return Refuse("'axis' must name at most one dimension");
  const Shape& x = call.input(0);
  const Shape items = {axes.empty() ? NumElements(x) : x[axes[0]]};
  return DataDependent(call, {axes.empty() ? items : x, items, items, items});
}

}  // namespace

std::vector<RuleDef> GenericRules() {
  const ir::Attrs one_output = {{"num_outputs", 1}};
  return {
      {"replicated", "inputs...", Replicated, one_output},
      {"default_ default_data_parallel", "inputs...", DataParallel, one_output},
      {"nonzero", "x", Nonzero, {}, "", Gradient::kNone},
      {"unique",
       "x",
       Unique,
       {{"axis", Ints{}}},
       "return_index return_inverse return_counts dtype is_sorted",
       Gradient::kNone},
  };
}

}  // namespace regatta::spmd
