#include <algorithm>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "auto_parallel/spmd_rules/letters.h"
#include "auto_parallel/spmd_rules/rule_def.h"
#include "framework/base/status_macros.h"
#include "ops/defs/signatures.h"

namespace regatta::spmd {
namespace {

using ops::Signature;

Described Reshaped(const OpCall& call, const Shape& to) {
  REGATTA_RETURN_IF_ERROR(CheckShape(to));
  return Moving(ops::ReshapeSignature(call.input(0), to));
}

// A 0 copies the input's size, and one -1 takes what is left.
Described Reshape(const OpCall& call) {
  const Shape& from = call.input(0);
  Shape to = call.attrs.IntList("shape");
  for (size_t dim = 0; dim < std::min(from.size(), to.size()); ++dim) {
    if (to[dim] == 0) to[dim] = from[dim];
  }
  auto* const rest = absl::c_find(to, -1);
  if (rest != to.end()) *rest = 1;
  const bool is_shape = CheckShape(to).ok();
  if (is_shape && rest != to.end() && NumElements(to) > 0) {
    *rest = NumElements(from) / NumElements(to);
  }
  if (!is_shape || NumElements(to) != NumElements(from)) {
    return Refuse("cannot reshape ", ShapeToString(from), " to 'shape' [",
                  absl::StrJoin(call.attrs.IntList("shape"), ","), "]");
  }
  return Reshaped(call, to);
}

// Axes whose size is not 1 stay.
Described Squeeze(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(const Ints axes,
                           call.DistinctAxes("axis", call.rank()));
  Shape to;
  for (int dim = 0; dim < call.rank(); ++dim) {
    const bool named = axes.empty() || absl::c_linear_search(axes, dim);
    if (!named || call.input(0)[dim] != 1) to.push_back(call.input(0)[dim]);
  }
  return Reshaped(call, to);
}

// Each axis counts in the shape that the earlier ones made.
Described Unsqueeze(const OpCall& call) {
  Shape to = call.input(0);
  for (int64_t given : call.attrs.IntList("axis")) {
    REGATTA_ASSIGN_OR_RETURN(
        const int axis,
        NormalizeAxis("axis", given, static_cast<int>(to.size()) + 1));
    to.insert(to.begin() + axis, 1);
    REGATTA_RETURN_IF_ERROR(CheckShape(to));
  }
  return Reshaped(call, to);
}

Described Flatten(const OpCall& call) {
  if (call.rank() == 0) return Reshaped(call, {1});
  REGATTA_ASSIGN_OR_RETURN(const int start,
                           call.Axis("start_axis", call.rank()));
  REGATTA_ASSIGN_OR_RETURN(const int stop, call.Axis("stop_axis", call.rank()));
  if (stop < start) return Refuse("'stop_axis' comes before 'start_axis'");
  Shape to = call.input(0);
  to[start] = NumElements(ops::Sizes(to).subspan(start, stop - start + 1));
  to.erase(to.begin() + start + 1, to.begin() + stop + 1);
  return Reshaped(call, to);
}

Described Transpose(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(const Ints perm,
                           call.DistinctAxes("perm", call.rank()));
  if (std::ssize(perm) != call.rank()) {
    return Refuse("'perm' must list all ", call.rank(), " dimensions");
  }
  return Moving(ops::TransposeSignature(call.input(0), perm));
}

// A -1 keeps the input's size. expand_as may take the shape from y instead.
Described Expand(const OpCall& call) {
  const bool has_y = call.inputs.size() > 1 && call.has_input(1);
  Shape to = has_y ? call.input(1) : call.attrs.IntList("shape");
  for (size_t back = 1; back <= std::min(to.size(), call.input(0).size());
       ++back) {
    int64_t& size = *(to.end() - back);
    if (size == -1) size = *(call.input(0).end() - back);
  }
  REGATTA_RETURN_IF_ERROR(Annotate(CheckShape(to), "'shape'"));
  Letters letters(call);
  letters.DefineRun('Y', to);
  REGATTA_RETURN_IF_ERROR(letters.Match({"Y?"}));
  if (has_y) REGATTA_RETURN_IF_ERROR(letters.Match({"Y"}));
  return Moving(letters.WithResults({"Y"}));
}

// A repeated dimension is (copies, original), aligned at the last.
Described Tile(const OpCall& call) {
  Ints copies = call.attrs.IntList("repeat_times");
  REGATTA_RETURN_IF_ERROR(Annotate(CheckShape(copies), "'repeat_times'"));
  Signature signature =
      ops::ElementwiseSignature({call.input(0)}, call.input(0));
  ops::TensorFactors& result = signature.results[0];
  const size_t rank = std::max(copies.size(), result.size());
  copies.insert(copies.begin(), rank - copies.size(), 1);
  result.insert(result.begin(), rank - result.size(), {});
  for (size_t dim = 0; dim < rank; ++dim) {
    if (copies[dim] == 1) continue;
    const auto kind = result[dim].empty() ? ops::FactorKind::kParallel
                                          : ops::FactorKind::kWhole;
    result[dim].insert(result[dim].begin(),
                       signature.AddFactor(copies[dim], kind));
  }
  return Moving(signature);
}

}  // namespace

std::vector<RuleDef> ReshapeRules() {
  const ir::Attrs shape = {{"shape", Ints{}}};
  const ir::Attrs axes = {{"axis", Ints{}}};
  return {
      {"reshape reshape2", "x", Reshape, shape},
      {"squeeze squeeze2", "x", Squeeze, axes},
      {"unsqueeze unsqueeze2", "x", Unsqueeze, axes},
      {"flatten flatten_contiguous_range",
       "x",
       Flatten,
       {{"start_axis", 0}, {"stop_axis", -1}}},
      {"transpose transpose2", "x", Transpose, {{"perm", Ints{}}}},
      {"expand expand_v2", "x", Expand, shape},
      {"expand_as expand_as_v2", "x #y?", Expand, shape},
      {"tile", "x", Tile, {{"repeat_times", Ints{}}}},
  };
}

}  // namespace regatta::spmd
