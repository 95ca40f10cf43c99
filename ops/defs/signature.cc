#include "ops/defs/signature.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace regatta::ops {
namespace {

std::string FactorName(int factor) {
  constexpr std::string_view kLetters = "ijklmnopqrstuvwxyzabcdefgh";
  if (factor < std::ssize(kLetters)) return {kLetters[factor]};
  return absl::StrCat("f", factor);
}

std::string DimToString(const DimFactors& dim) {
  if (dim.empty()) return "1";
  if (dim.size() == 1) return FactorName(dim[0]);
  std::vector<std::string> names;
  for (int factor : dim) names.push_back(FactorName(factor));
  return absl::StrCat("(", absl::StrJoin(names, " "), ")");
}

std::string TensorsToString(const std::vector<TensorFactors>& tensors) {
  std::vector<std::string> texts;
  for (const TensorFactors& tensor : tensors) {
    std::vector<std::string> dims;
    for (const DimFactors& dim : tensor) dims.push_back(DimToString(dim));
    texts.push_back(absl::StrCat("(", absl::StrJoin(dims, " "), ")"));
  }
  return absl::StrJoin(texts, ", ");
}

// Empty for a plain parallel factor.
std::string_view Role(const Factor& factor) {
  switch (factor.kind) {
    case FactorKind::kWhole:
      return "whole";
    case FactorKind::kSum:
      return "sum";
    case FactorKind::kMax:
      return "max";
    case FactorKind::kMin:
      return "min";
    case FactorKind::kParallel:
      break;
  }
  return factor.window.has_value() ? "window" : "";
}

}  // namespace

int Signature::AddFactor(int64_t size, FactorKind kind) {
  Factor& factor = factors.emplace_back();
  factor.size = size;
  factor.kind = kind;
  return static_cast<int>(factors.size() - 1);
}

void Signature::PassRoundRing(int rows, int columns, Ring::Merge merge,
                              bool is_causal) {
  if (factors[rows].size != factors[columns].size) return;
  const auto tie = [&](std::vector<TensorFactors>& tensors) {
    absl::InlinedVector<int, 4> tied;
    for (int i = 0; i < std::ssize(tensors); ++i) {
      const auto dim = std::ranges::find(tensors[i], DimFactors{columns});
      if (dim == tensors[i].end() ||
          std::ranges::count(tensors[i], DimFactors{rows}) > 0) {
        continue;
      }
      *dim = {rows};
      tied.push_back(i);
    }
    return tied;
  };
  factors[rows].contiguous = true;
  factors[columns].kind = FactorKind::kWhole;
  ring = {rows, columns, tie(operands), tie(results), merge, is_causal};
  // The ring itself sums a result for the columns over all rows.
  if (std::ranges::all_of(results, [&](const TensorFactors& result) {
        return std::ranges::count(result, DimFactors{rows}) > 0;
      })) {
    factors[rows].kind = FactorKind::kParallel;
  }
}

std::string Signature::ToString() const {
  std::string text =
      absl::StrCat(TensorsToString(operands), operands.empty() ? "-> " : " -> ",
                   TensorsToString(results));
  std::string_view separator = "; ";
  for (int index = 0; index < std::ssize(factors); ++index) {
    const std::string_view role =
        ring && ring->factor == index ? "ring" : Role(factors[index]);
    if (role.empty()) continue;
    absl::StrAppend(&text, separator, FactorName(index), ": ", role);
    separator = ", ";
  }
  return text;
}

}  // namespace regatta::ops
