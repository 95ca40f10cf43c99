#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "auto_parallel/spmd_rules/letters.h"
#include "auto_parallel/spmd_rules/rule_def.h"
#include "framework/base/status_macros.h"
#include "ops/defs/signatures.h"

namespace regatta::spmd {
namespace {

using ops::Signature;

// Far more than any model has, and few enough to describe at once.
constexpr int64_t kMaxParts = 1 << 16;

struct Range {
  int64_t start;
  int64_t size;
};

// As Python reads start:end:step.
Range RangeOf(int64_t dim_size, int64_t start, int64_t end, int64_t step) {
  const auto bound = [&](int64_t index) {
    const int64_t lowest = step > 0 ? 0 : -1;
    return std::clamp(index < 0 ? index + dim_size : index, lowest,
                      dim_size + lowest);
  };
  const int64_t distance = (bound(end) - bound(start)) * (step > 0 ? 1 : -1);
  return {bound(start), distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0};
}

absl::Status DropDims(const OpCall& call, const Shape& sizes,
                      ops::TensorFactors& result) {
  REGATTA_ASSIGN_OR_RETURN(Ints dropped,
                           call.DistinctAxes("decrease_axis", call.rank()));
  absl::c_sort(dropped);
  absl::c_reverse(dropped);
  for (int64_t dim : dropped) {
    if (sizes[dim] != 1) {
      return Refuse("'decrease_axis' names dimension ", dim, ", of which ",
                    sizes[dim], " indices are taken");
    }
    result.erase(result.begin() + dim);
  }
  return absl::OkStatus();
}

Described Slice(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(const Ints axes,
                           call.DistinctAxes("axes", call.rank()));
  const Ints& begins = call.attrs.IntList("starts");
  const Ints& ends = call.attrs.IntList("ends");
  Ints strides = call.attrs.IntList("strides");
  if (strides.empty()) strides.resize(axes.size(), 1);
  if (begins.size() != axes.size() || ends.size() != axes.size() ||
      strides.size() != axes.size()) {
    return Refuse(
        "'starts', 'ends' and any 'strides' must be as long as 'axes'");
  }
  const Shape& shape = call.input(0);
  Shape sizes = shape;
  Ints starts(shape.size(), 0);
  Ints steps(shape.size(), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    if (strides[i] == 0) return Refuse("a stride cannot be 0");
    const Range range = RangeOf(shape[axes[i]], begins[i], ends[i], strides[i]);
    starts[axes[i]] = range.start;
    sizes[axes[i]] = range.size;
    steps[axes[i]] = strides[i];
  }
  Signature signature = ops::SliceSignature(shape, starts, sizes, steps);
  REGATTA_RETURN_IF_ERROR(DropDims(call, sizes, signature.results[0]));
  // A dimension of size 1 that is dropped must not be split either.
  for (int64_t dim : call.attrs.IntList("decrease_axis")) {
    for (int factor :
         signature.operands[0][dim < 0 ? dim + call.rank() : dim]) {
      signature.factors[factor].kind = ops::FactorKind::kWhole;
    }
  }
  return Moving(signature);
}

Described Concat(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(const int axis, call.Axis("axis", call.rank()));
  return CoreSignature("concat", call.PresentInputs(), {{"axis", axis}});
}

// `count` tensors of one shape, and one that has them along a new `axis`.
Signature Stacked(const Shape& shape, int64_t count, int axis) {
  Signature signature =
      ops::ElementwiseSignature(std::vector<Shape>(count, shape), shape);
  ops::TensorFactors& result = signature.results[0];
  result.insert(result.begin() + axis,
                {signature.AddFactor(count, ops::FactorKind::kWhole)});
  return signature;
}

Signature Inverse(Signature signature) {
  std::swap(signature.operands, signature.results);
  return Moving(std::move(signature));
}

Described Stack(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(const int axis, call.Axis("axis", call.rank() + 1));
  for (const Shape& shape : call.PresentInputs()) {
    if (shape == call.input(0)) continue;
    return Refuse("cannot stack ", ShapeToString(call.input(0)), " and ",
                  ShapeToString(shape));
  }
  const Signature signature =
      Stacked(call.input(0), std::ssize(call.inputs), axis);
  return Moving(signature, AllOperands(signature));
}

absl::Status CheckPartCount(int64_t count) {
  if (count >= 1 && count <= kMaxParts) return absl::OkStatus();
  return Refuse("it gives 1 to ", kMaxParts, " parts, not ", count);
}

Described Unbind(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(const int axis, call.Axis("axis", call.rank()));
  Shape part = call.input(0);
  const int64_t count = part[axis];
  REGATTA_RETURN_IF_ERROR(CheckPartCount(count));
  part.erase(part.begin() + axis);
  return Inverse(Stacked(part, count, axis));
}

// Into 'sections', of which one may be -1, or else into 'num' equal parts.
Described Split(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(const int axis, call.Axis("axis", call.rank()));
  const int64_t size = call.input(0)[axis];
  Ints sections = call.attrs.IntList("sections");
  const int64_t count =
      sections.empty() ? call.attrs.Int("num") : std::ssize(sections);
  REGATTA_RETURN_IF_ERROR(CheckPartCount(count));
  if (sections.empty()) sections.resize(count, size / count);
  auto* const rest = absl::c_find(sections, -1);
  if (rest != sections.end()) *rest = 0;
  int64_t left = size;
  for (int64_t section : sections) {
    left = section < 0 || section > left ? -1 : left - section;
  }
  if (rest != sections.end() && left >= 0) *rest = std::exchange(left, 0);
  if (left != 0) {
    return Refuse("the parts do not add up to the ", size,
                  " indices of dimension ", axis);
  }
  std::vector<Shape> parts(count, call.input(0));
  for (int64_t i = 0; i < count; ++i) parts[i][axis] = sections[i];
  return Inverse(ops::ConcatSignature(parts, axis));
}

// 'paddings' is before and after, for each dimension in turn.
Described Pad(const OpCall& call) {
  const Ints& paddings = call.attrs.IntList("paddings");
  if (std::ssize(paddings) != int64_t{2} * call.rank()) {
    return Refuse("'paddings' must have ", 2 * call.rank(), " entries");
  }
  Ints before;
  Ints after;
  for (size_t i = 0; i < paddings.size(); ++i) {
    (i % 2 == 0 ? before : after).push_back(paddings[i]);
  }
  return CoreSignature("pad", {call.input(0)},
                       {{"before", before},
                        {"after", after},
                        {"value", call.attrs.Float("pad_value")}});
}

// Without axes, roll goes through the flattened tensor.
Described Reorder(const OpCall& call) {
  Ints axes = AllAxes(call.attrs.IntList("axis").empty() ? call.rank() : 0);
  for (int64_t given : call.attrs.IntList("axis")) {
    REGATTA_ASSIGN_OR_RETURN(axes.emplace_back(),
                             NormalizeAxis("axis", given, call.rank()));
  }
  return Moving(
      ops::WholeAlongSignature({call.input(0)}, {call.input(0)}, axes));
}

Described Triangle(const OpCall& call) {
  Letters letters(call);
  REGATTA_RETURN_IF_ERROR(letters.Match({"Bij"}));
  letters.SetWhole("ij");
  return Moving(letters.WithResults({"Bij"}));
}

}  // namespace

std::vector<RuleDef> SliceRules() {
  const ir::Attrs first = {{"axis", 0}};
  return {
      {"slice strided_slice",
       "x",
       Slice,
       {{"axes", Ints{}},
        {"starts", Ints{}},
        {"ends", Ints{}},
        {"strides", Ints{}},
        {"decrease_axis", Ints{}}},
       "infer_flags"},
      {"concat", "x...", Concat, first},
      {"stack", "x...", Stack, first},
      {"unbind", "x", Unbind, first, "", Gradient::kOfAll},
      {"split split_with_num",
       "x",
       Split,
       {{"axis", 0}, {"sections", Ints{}}, {"num", 0}},
       "",
       Gradient::kOfAll},
      {"pad", "x", Pad, {{"paddings", Ints{}}, {"pad_value", 0.0}}},
      {"roll flip", "x", Reorder, {{"axis", Ints{}}}, "shifts"},
      {"tril triu tril_triu", "x", Triangle},
  };
}

}  // namespace regatta::spmd
