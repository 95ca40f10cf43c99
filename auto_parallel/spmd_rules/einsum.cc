#include "auto_parallel/spmd_rules/einsum.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "auto_parallel/spmd_rules/rule_def.h"
#include "framework/base/status_macros.h"

namespace regatta::spmd {
namespace {

using ops::FactorKind;

// A letter, or -n for the nth dimension from the end of an ellipsis. Sorted,
// these are in the order of an implicit result.
using Labels = std::vector<int>;

constexpr std::string_view kEllipsis = "...";

absl::StatusOr<Labels> LabelsOf(std::string_view term, int ellipsis_rank) {
  Labels labels;
  const size_t ellipsis = term.find(kEllipsis);
  for (size_t at = 0; at < term.size(); ++at) {
    if (at == ellipsis) {
      for (int back = ellipsis_rank; back > 0; --back) labels.push_back(-back);
      at += kEllipsis.size() - 1;
    } else if (absl::ascii_isalpha(term[at])) {
      labels.push_back(static_cast<unsigned char>(term[at]));
    } else {
      return Refuse("'", term, "' must be letters and at most one '...'");
    }
  }
  return labels;
}

struct Loop {
  int64_t size = 1;
  int uses = 0;
  bool is_diagonal = false;
  int factor = 0;
};
using Loops = std::map<int, Loop>;

absl::StatusOr<Labels> ReadOperand(std::string_view term, const Shape& shape,
                                   Loops& loops) {
  const auto named = std::ranges::count_if(term, absl::ascii_isalpha);
  REGATTA_ASSIGN_OR_RETURN(
      Labels labels,
      LabelsOf(term, static_cast<int>(std::ssize(shape) - named)));
  if (labels.size() != shape.size()) {
    return Refuse("'", term, "' does not fit ", ShapeToString(shape));
  }
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    Loop& loop = loops[labels[dim]];
    if (loop.size == 1) loop.size = shape[dim];
    if (shape[dim] != 1 && shape[dim] != loop.size) {
      return Refuse("dimension ", dim, " of '", term, "' is ", shape[dim],
                    ", but ", loop.size, " elsewhere");
    }
    ++loop.uses;
    loop.is_diagonal |= std::ranges::count(labels, labels[dim]) > 1;
  }
  return labels;
}

Labels ImplicitResult(const Loops& loops) {
  Labels labels;
  for (const auto& [label, loop] : loops) {
    if (label < 0 || loop.uses == 1) labels.push_back(label);
  }
  return labels;
}

absl::StatusOr<Labels> ReadResult(std::string_view term, const Loops& loops) {
  const int ellipsis_rank = loops.empty() ? 0 : -loops.begin()->first;
  REGATTA_ASSIGN_OR_RETURN(Labels labels, LabelsOf(term, ellipsis_rank));
  for (int label : labels) {
    if (loops.contains(label) && std::ranges::count(labels, label) == 1)
      continue;
    return Refuse("the result '", term, "' repeats a letter, or has a new one");
  }
  return labels;
}

ops::TensorFactors OperandFactors(const Labels& labels, const Shape& shape,
                                  const Loops& loops,
                                  ops::Signature& signature) {
  ops::TensorFactors tensor(shape.size());
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const Loop& loop = loops.at(labels[dim]);
    if (shape[dim] != loop.size) continue;
    tensor[dim] = {loop.is_diagonal
                       ? signature.AddFactor(loop.size, FactorKind::kWhole)
                       : loop.factor};
  }
  return tensor;
}

}  // namespace

absl::StatusOr<ops::Signature> EinsumSignature(
    std::string_view equation, absl::Span<const Shape> operands) {
  const std::vector<std::string> sides = absl::StrSplit(
      absl::StrReplaceAll(equation, {{" ", ""}}), absl::MaxSplits("->", 1));
  const std::vector<std::string_view> terms = absl::StrSplit(sides[0], ',');
  if (equation.empty() || terms.size() != operands.size()) {
    return Refuse("'equation' must have a term for each of the ",
                  operands.size(), " inputs, as \"ij,jk->ik\" has for two");
  }
  Loops loops;
  std::vector<Labels> inputs(terms.size());
  for (size_t i = 0; i < terms.size(); ++i) {
    REGATTA_ASSIGN_OR_RETURN(inputs[i],
                             ReadOperand(terms[i], operands[i], loops));
  }
  REGATTA_ASSIGN_OR_RETURN(
      const Labels result,
      sides.size() > 1 ? ReadResult(sides[1], loops) : ImplicitResult(loops));

  ops::Signature signature;
  for (auto& [label, loop] : loops) {
    const bool kept = std::ranges::count(result, label) > 0;
    const FactorKind kind = kept ? FactorKind::kParallel : FactorKind::kSum;
    loop.factor = signature.AddFactor(
        loop.size, loop.is_diagonal ? FactorKind::kWhole : kind);
  }
  for (int i = 0; i < std::ssize(inputs); ++i) {
    signature.operands.push_back(
        OperandFactors(inputs[i], operands[i], loops, signature));
    signature = Linear(std::move(signature), {i});
  }
  ops::TensorFactors& tensor = signature.results.emplace_back();
  for (int label : result) tensor.push_back({loops[label].factor});
  return signature;
}

}  // namespace regatta::spmd
