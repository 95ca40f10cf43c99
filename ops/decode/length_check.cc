#include "ops/decode/length_check.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/base/selection.h"
#include "ops/passes/builder.h"

namespace regatta::ops {
namespace {

// One import of the model.
struct Imported {
  using Key = std::pair<std::string, std::string>;

  explicit Imported(ir::Function& function)
      : length(function.TypeOf(function.inputs[0].value).shape[1]),
        builder(function) {
    for (const ir::Op& op : function.ops) {
      if (op.origin == nullptr || builder.IsKnown(op.outputs[0])) continue;
      const Key key(op.origin->name, op.type);
      if (!readers.contains(key)) keys.push_back(key);
      readers[key].push_back(op);
    }
  }

  int64_t length;
  Builder builder;

  // The ops that depend on tokens or weights, by Paddle's op and their type.
  std::map<Key, std::vector<ir::Op>> readers;
  std::vector<Key> keys;  // In the order of the ops.
};

// Sizes differ with the length, but factors and offsets must not.
bool AttrsAgree(const ir::Attrs& a, const ir::Attrs& b) {
  return std::ranges::all_of(a.entries(), [&](const ir::Attrs::Entry& entry) {
    const ir::Attr* other = b.Find(entry.name);
    const bool counts = entry.value.kind() == ir::Attr::Kind::kFloat ||
                        entry.name == "starts" || entry.name == "before";
    return !counts || other == nullptr || *other == entry.value;
  });
}

bool ConstantsAgree(Imported& shorter, ir::ValueId a, Imported& longer,
                    ir::ValueId b) {
  if (!shorter.builder.IsKnown(a) || !longer.builder.IsKnown(b)) return true;
  const TensorType& small = shorter.builder.TypeOf(a);
  const TensorType& large = longer.builder.TypeOf(b);
  if (small.dtype != large.dtype || small.rank() != large.rank()) return true;
  Selection common;
  for (int dim = 0; dim < small.rank(); ++dim) {
    // The positions are not a prefix of a dimension that holds more.
    if (small.shape[dim] != large.shape[dim] &&
        (small.shape[dim] != shorter.length ||
         large.shape[dim] != longer.length)) {
      return true;
    }
    common.push_back({{0, small.shape[dim]}});
  }
  const Tensor few = shorter.builder.DemandConstant(a, "a constant");
  const Tensor many = longer.builder.DemandConstant(b, "a constant");
  if (shorter.builder.ok() && longer.builder.ok()) {
    return few == Select(many, common);
  }
  // It is too large to compute.
  shorter.builder.ClearError();
  longer.builder.ClearError();
  return true;
}

}  // namespace

absl::Status CheckLengthHasNoEffect(ir::Function shorter, ir::Function longer) {
  Imported few(shorter);
  Imported many(longer);
  std::set<std::pair<ir::ValueId, ir::ValueId>> compared;
  for (const Imported::Key& key : few.keys) {
    const std::vector<ir::Op>& ops = few.readers[key];
    const std::vector<ir::Op>& others = many.readers[key];
    if (others.size() != ops.size()) continue;
    for (size_t index = 0; index < ops.size(); ++index) {
      const ir::Op& a = ops[index];
      const ir::Op& b = others[index];
      bool agrees = AttrsAgree(a.attrs, b.attrs);
      for (size_t i = 0; i < std::min(a.inputs.size(), b.inputs.size()); ++i) {
        if (!compared.emplace(a.inputs[i], b.inputs[i]).second) continue;
        agrees &= ConstantsAgree(few, a.inputs[i], many, b.inputs[i]);
      }
      if (agrees) continue;
      return absl::InvalidArgumentError(
          absl::StrCat(ir::DescribeOp(b),
                       ": its numbers depend on the length of the whole "
                       "sequence, and differ between ",
                       few.length, " and ", many.length, " tokens"));
    }
  }
  return absl::OkStatus();
}

}  // namespace regatta::ops
