#include "ops/decode/length_check.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/base/selection.h"
#include "framework/base/status_macros.h"
#include "ops/decode/constant_parts.h"
#include "ops/defs/attention.h"
#include "ops/defs/queries.h"
#include "ops/defs/registry.h"

namespace regatta::ops {
namespace {

using ir::ValueId;

// One import of the model.
struct Imported {
  explicit Imported(const ir::Function& imported)
      : function(imported),
        tokens(imported.TypeOf(imported.inputs[0].value).shape),
        producers(imported.Producers()),
        constants(imported) {}

  const ir::Op* Producer(ValueId value) const {
    return producers[value] < 0 ? nullptr : &function.ops[producers[value]];
  }
  const Shape& ShapeOf(ValueId value) const {
    return function.TypeOf(value).shape;
  }

  // Of a weight. It is empty for the tokens.
  std::string NameOf(ValueId value) const {
    const auto found =
        std::ranges::find(function.parameters, value, &ir::Binding::value);
    return found == function.parameters.end() ? "" : found->name;
  }

  Signature SignatureOf(const ir::Op& op) const {
    return FindOp(op.type)->signature(
        {function.TypesOf(op.inputs), function.TypesOf(op.outputs), op.attrs});
  }

  const ir::Function& function;
  const Shape tokens;  // The rows and the length.
  const std::vector<int> producers;
  ConstantParts constants;
};

bool IsSlice(const ir::Op* op) {
  return op != nullptr && KindOf(*op) == OpKind::kView &&
         op->attrs.Has("starts");
}

bool IsLeadingSlice(const ir::Op* op) {
  return IsSlice(op) &&
         std::ranges::all_of(op->attrs.IntList("starts"),
                             [](int64_t start) { return start == 0; }) &&
         std::ranges::all_of(op->attrs.IntList("steps"),
                             [](int64_t step) { return step == 1; });
}

// Only the sizes may differ.
bool AreAlike(const ir::Op& a, const ir::Op& b) {
  return a.type == b.type && a.inputs.size() == b.inputs.size() &&
         a.regions.empty() &&
         std::ranges::equal(
             a.attrs.entries(), b.attrs.entries(),
             [](const ir::Attrs::Entry& x, const ir::Attrs::Entry& y) {
               return x.name == y.name &&
                      (x.name == "shape" || x.name == "sizes" || x == y);
             });
}

std::vector<bool> FindValuesOfTokens(const ir::Function& function) {
  std::vector<bool> found(function.values.size());
  found[function.inputs[0].value] = true;
  for (const ir::Op& op : function.ops) {
    if (std::ranges::none_of(op.inputs, [&](ValueId v) { return found[v]; })) {
      continue;
    }
    for (const ValueId output : op.outputs) found[output] = true;
  }
  return found;
}

// In a pair, the longer import's op or value comes first.
class LengthCheck {
 public:
  LengthCheck(const ir::Function& shorter, const ir::Function& longer)
      : few_(shorter), many_(longer) {}

  absl::Status Run() {
    REGATTA_RETURN_IF_ERROR(Match(many_.function.outputs[0].value,
                                  few_.function.outputs[0].value, {}));
    while (!pending_.empty()) {
      const ir::Op& large = many_.function.ops[pending_.back().first];
      const ir::Op& small = few_.function.ops[pending_.back().second];
      pending_.pop_back();
      for (size_t i = 0; i < large.inputs.size(); ++i) {
        REGATTA_RETURN_IF_ERROR(Match(large.inputs[i], small.inputs[i], large));
      }
    }
    return CheckFactors();
  }

 private:
  absl::Status Differs(const ir::Op& op) const {
    return absl::InvalidArgumentError(absl::StrCat(
        ir::DescribeOp(op),
        ": its numbers depend on the length of the whole sequence, and differ "
        "between ",
        few_.tokens[1], " and ", many_.tokens[1], " tokens"));
  }

  absl::Status Match(ValueId large, ValueId small, const ir::Op& reader) {
    if (!values_.emplace(large, small).second) return absl::OkStatus();
    if (many_.constants.IsKnown(large) && few_.constants.IsKnown(small)) {
      const absl::StatusOr<bool> agree = ConstantsAgree(large, small);
      REGATTA_RETURN_IF_ERROR(Annotate(agree.status(), ir::DescribeOp(reader)));
      return *agree ? absl::OkStatus() : Differs(reader);
    }
    const ir::Op* a = many_.Producer(large);
    const ir::Op* b = few_.Producer(small);
    // Import drops a slice that takes all of a table.
    if (IsLeadingSlice(b) && !IsSlice(a)) {
      return Match(large, b->inputs[0], reader);
    }
    if (a == nullptr && b == nullptr &&
        many_.NameOf(large) == few_.NameOf(small)) {
      return absl::OkStatus();
    }
    if (a == nullptr || b == nullptr || !AreAlike(*a, *b) ||
        std::ranges::find(a->outputs, large) - a->outputs.begin() !=
            std::ranges::find(b->outputs, small) - b->outputs.begin()) {
      return Differs(a == nullptr ? reader : *a);
    }
    const std::pair pair(many_.producers[large], few_.producers[small]);
    if (ops_.insert(pair).second) pending_.push_back(pair);
    return absl::OkStatus();
  }

  absl::StatusOr<bool> ConstantsAgree(ValueId large, ValueId small) {
    const Shape& shape = few_.ShapeOf(small);
    const Shape& whole = many_.ShapeOf(large);
    if (!std::ranges::equal(shape, whole, std::ranges::less_equal())) {
      return false;
    }
    if (NumElements(shape) == 0) return true;
    Selection all;
    Selection leading_of_rows;  // Where a dimension is rows times positions.
    const int64_t rows = few_.tokens[0];
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      all.push_back({{0, shape[dim]}});
      const bool may_have_rows =
          shape[dim] != whole[dim] && shape[dim] % (rows * few_.tokens[1]) == 0;
      const int64_t blocks = may_have_rows ? rows : 1;
      Runs& runs = leading_of_rows.emplace_back();
      for (int64_t block = 0; block < blocks; ++block) {
        const int64_t begin = whole[dim] / blocks * block;
        runs.push_back({begin, begin + shape[dim] / blocks});
      }
    }
    REGATTA_ASSIGN_OR_RETURN(const Tensor wanted,
                             few_.constants.Compute(small, all));
    for (const Selection& part : {leading_of_rows, all}) {
      REGATTA_ASSIGN_OR_RETURN(const Tensor found,
                               many_.constants.Compute(large, part));
      if (found == wanted) return true;
    }
    return false;
  }

  // Whether the op treats indices apart along each factor that has the length.
  bool KeepsPositionsApart(const ir::Op& large, const ir::Op& small) const {
    if (many_.function.TypesOf(large.inputs) ==
            few_.function.TypesOf(small.inputs) ||
        IsSlice(&large) || KindOf(large) == OpKind::kGather ||
        large.type == kAttentionOp) {
      return true;
    }
    const OpDef* def = FindOp(large.type);
    return def != nullptr && def->signature &&
           std::ranges::equal(
               many_.SignatureOf(large).factors,
               few_.SignatureOf(small).factors,
               [](const Factor& a, const Factor& b) {
                 return a == b ||
                        (a.kind == FactorKind::kParallel && !a.window);
               });
  }

  int CountChangingSizes(ValueId large, ValueId small) const {
    const Shape& a = many_.ShapeOf(large);
    const Shape& b = few_.ShapeOf(small);
    int count = 0;
    for (size_t dim = 0; dim < std::min(a.size(), b.size()); ++dim) {
      count += a[dim] != b[dim] ? 1 : 0;
    }
    return count;
  }

  // Attention in plain ops combines positions where it reads its scores.
  // DeriveDecodeStep refuses any scores that are not of causal attention.
  absl::Status CheckFactors() const {
    const std::vector<bool> is_of_tokens = FindValuesOfTokens(many_.function);
    std::vector<bool> is_scores(is_of_tokens.size());
    for (const auto& [many_index, few_index] : ops_) {
      const ir::Op& large = many_.function.ops[many_index];
      const ir::Op& small = few_.function.ops[few_index];
      const bool reads_scores = std::ranges::any_of(
          large.inputs, [&](ValueId v) { return is_scores[v]; });
      if (!reads_scores && !KeepsPositionsApart(large, small)) {
        return Differs(large);
      }
      const bool pairs_tokens =
          std::ranges::count_if(large.inputs,
                                [&](ValueId v) { return is_of_tokens[v]; }) > 1;
      is_scores[large.outputs[0]] =
          (reads_scores || (pairs_tokens && FindOp(large.type)->flops)) &&
          CountChangingSizes(large.outputs[0], small.outputs[0]) > 1;
    }
    return absl::OkStatus();
  }

  Imported few_;
  Imported many_;
  std::set<std::pair<ValueId, ValueId>> values_;
  std::set<std::pair<int, int>> ops_;
  std::vector<std::pair<int, int>> pending_;  // Their operands are unmatched.
};

}  // namespace

absl::Status CheckLengthHasNoEffect(const ir::Function& shorter,
                                    const ir::Function& longer) {
  return LengthCheck(shorter, longer).Run();
}

}  // namespace regatta::ops
