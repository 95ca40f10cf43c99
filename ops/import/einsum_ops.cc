#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "framework/base/shape.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {
namespace {

// A tensor, and a label for each of its dimensions. Those under an ellipsis
// are numbered 1, 2, ... from the right, so they sort before all letters.
struct Term {
  Value value;
  std::string labels;
};

bool Has(std::string_view labels, char label) {
  return absl::StrContains(labels, label);
}

int64_t AxisOf(const Term& term, char label) {
  return static_cast<int64_t>(term.labels.find(label));
}

// Spells out an ellipsis of `count` dimensions.
std::string Expand(std::string_view labels, int64_t count) {
  std::string numbers;
  for (int64_t i = count; i > 0; --i) numbers.push_back(static_cast<char>(i));
  return absl::StrReplaceAll(labels, {{"...", numbers}});
}

// Transposes to `order`, which has the same labels.
Value Arrange(const Term& term, std::string_view order) {
  Ints perm;
  for (const char label : order) perm.push_back(AxisOf(term, label));
  return Transpose(term.value, perm);
}

// A label that occurs twice takes a diagonal.
Term MergeRepeats(PaddleOp& op, Term term) {
  for (int64_t axis = std::ssize(term.labels) - 1; axis > 0; --axis) {
    const int64_t first = AxisOf(term, term.labels[axis]);
    if (first == axis) continue;
    const int64_t size = term.value.dim(first);
    op.Require(term.value.dim(axis) == size, "a repeated label has two sizes");
    const Value pairs =
        MergeAxes(MoveAxis(term.value, axis, first + 1), first, first + 2);
    term.value = Slice(pairs, first, 0, size, size + 1);
    term.labels.erase(axis, 1);
  }
  return term;
}

Term SumOthers(const Term& term, std::string_view kept) {
  Ints axes;
  std::string labels;
  for (const char label : term.labels) {
    if (Has(kept, label)) {
      labels.push_back(label);
    } else {
      axes.push_back(AxisOf(term, label));
    }
  }
  return {axes.empty() ? term.value
                       : Emit("reduce_sum", {term.value}, {{"axes", axes}}),
          labels};
}

Ints SizesOf(const Term& term, std::string_view labels) {
  Ints sizes;
  for (const char label : labels)
    sizes.push_back(term.value.dim(AxisOf(term, label)));
  return sizes;
}

// As [batch..., own, summed], with the summed labels broadcast to `sizes`.
Value AsMatrices(const Term& term, const std::string& batch,
                 const std::string& own, const std::string& summed,
                 const Ints& sizes) {
  Shape shape = SizesOf(term, batch + own);
  const int64_t outer = std::ssize(shape);
  shape.insert(shape.end(), sizes.begin(), sizes.end());
  const Value whole = Broadcast(Arrange(term, batch + own + summed), shape);
  return MergeAxes(MergeAxes(whole, outer, std::ssize(shape)),
                   std::ssize(batch), outer);
}

// One matmul, which sums over the labels that are not `kept`.
Term Contract(Term a, Term b, const std::string& kept) {
  a = SumOthers(a, kept + b.labels);
  b = SumOthers(b, kept + a.labels);
  std::string batch;
  std::string rows;
  std::string columns;
  std::string summed;
  for (const char label : a.labels) {
    std::string& shared = Has(kept, label) ? batch : summed;
    (Has(b.labels, label) ? shared : rows).push_back(label);
  }
  for (const char label : b.labels) {
    if (!Has(a.labels, label)) columns.push_back(label);
  }
  Ints sizes = SizesOf(a, summed);
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 1) sizes[i] = b.value.dim(AxisOf(b, summed[i]));
  }
  const Value left = AsMatrices(a, batch, rows, summed, sizes);
  const Value right = AsMatrices(b, batch, columns, summed, sizes);
  Ints own = SizesOf(a, rows);
  for (const int64_t size : SizesOf(b, columns)) own.push_back(size);
  const int64_t first = std::ssize(batch);
  return {ReplaceAxes(Matmul(left, right, false, true), first, first + 2, own),
          batch + rows + columns};
}

// The ellipsis, and then the letters that occur once, in order.
std::string ImplicitResult(const std::string& all_labels) {
  std::string letters;
  for (const char label : all_labels) {
    if (absl::ascii_isalpha(label) && absl::c_count(all_labels, label) == 1) {
      letters.push_back(label);
    }
  }
  std::ranges::sort(letters);
  return "..." + letters;
}

bool IsWellFormed(std::string_view labels) {
  return absl::c_all_of(absl::StrReplaceAll(labels, {{"...", ""}}),
                        absl::ascii_isalpha);
}

void LowerEinsum(PaddleOp& op) {
  constexpr size_t kMaxLength = 1024;
  const Values operands = op.Inputs("x");
  const std::string equation =
      absl::StrReplaceAll(op.String("equation"), {{" ", ""}});
  const std::vector<std::string> sides = absl::StrSplit(equation, "->");
  const std::vector<std::string> inputs = absl::StrSplit(sides[0], ',');
  if (equation.size() > kMaxLength || sides.size() > 2 ||
      inputs.size() != operands.size() ||
      (sides.size() == 2 && !IsWellFormed(sides[1]))) {
    op.Refuse("equation");
  }
  std::vector<Term> terms;
  std::string all_labels;
  int64_t widest = 0;
  for (size_t i = 0; i < inputs.size() && op.ok(); ++i) {
    const int64_t hidden =
        operands[i].rank() - std::ssize(Expand(inputs[i], 0));
    const std::string labels = Expand(inputs[i], hidden);
    if (!IsWellFormed(inputs[i]) || std::ssize(labels) != operands[i].rank())
      op.Refuse("equation");
    widest = std::max(widest, hidden);
    all_labels += labels;
    terms.push_back(MergeRepeats(op, {operands[i], labels}));
  }
  if (!op.ok()) return;
  const std::string result =
      Expand(sides.size() == 2 ? sides[1] : ImplicitResult(all_labels), widest);
  for (const char label : result) {
    if (!Has(all_labels, label) || absl::c_count(result, label) > 1)
      op.Refuse("equation");
  }
  Term product = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    std::string kept = result;
    for (size_t later = i + 1; later < terms.size(); ++later)
      kept += terms[later].labels;
    product = Contract(product, terms[i], kept);
  }
  op.Set(Arrange(SumOthers(product, result), result));
}

}  // namespace

std::vector<Lowering> EinsumLowerings() {
  return {{"einsum(x)", "einsum(x=Operands)", LowerEinsum}};
}

}  // namespace regatta::ops::lowering
