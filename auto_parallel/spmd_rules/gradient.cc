#include "auto_parallel/spmd_rules/gradient.h"

#include <utility>
#include <vector>

namespace regatta::spmd {
namespace {

using ops::FactorKind;

// The gradient of a halo would have to travel back, so the image stays whole.
void MakeWindowsWhole(ops::Signature& signature) {
  for (ops::DimFactors& dim : signature.operands[0]) {
    if (dim.size() != 1) continue;
    ops::Factor& factor = signature.factors[dim[0]];
    if (!factor.window) continue;
    const int64_t input_size = factor.window->input_size;
    factor = {factor.size, FactorKind::kWhole};
    dim = {signature.AddFactor(input_size, FactorKind::kWhole)};
  }
}

FactorKind KindInGradient(FactorKind kind, bool has_addends) {
  switch (kind) {
    case FactorKind::kParallel:
      return FactorKind::kSum;
    case FactorKind::kSum:
      // Only an addend lacks the factor, and it is outside the sum.
      return has_addends ? FactorKind::kParallel : FactorKind::kSum;
    default:
      // A device cannot tell whether its own maximum is the one that won.
      return FactorKind::kWhole;
  }
}

}  // namespace

ops::Signature GradientSignature(const Description& forward,
                                 absl::Span<const int> operands,
                                 absl::Span<const int> results) {
  ops::Signature signature = forward.signature;
  MakeWindowsWhole(signature);
  for (ops::Factor& factor : signature.factors) {
    factor.kind = KindInGradient(factor.kind, !forward.addends.empty());
  }
  std::vector<int> incoming;
  for (int result : results) {
    incoming.push_back(static_cast<int>(signature.operands.size()));
    signature.operands.push_back(signature.results[result]);
  }
  signature.results.clear();
  for (int operand : operands) {
    signature.results.push_back(signature.operands[operand]);
  }
  signature.linear.clear();
  return Linear(std::move(signature), incoming);
}

}  // namespace regatta::spmd
