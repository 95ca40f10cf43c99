#include "ops/import/slice_bounds.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/algorithm/container.h"
#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "ir/core/function.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"
#include "ops/import/walker.h"

namespace regatta::ops::lowering {
namespace {

// How far back to look for where a bound comes from.
constexpr int kMaxTracedOps = 16;

// One integer: element `element` of `base`, if there is one, plus `offset`.
struct Term {
  ir::ValueId base = ir::kNoValue;
  int64_t element = 0;
  uint64_t offset = 0;  // Unsigned, so that it wraps as the ops do.
};

// During import, values are numbered in the order of their ops.
const ir::Op* ProducerOf(const ir::Function& function, ir::ValueId value) {
  const auto op = std::ranges::lower_bound(
      function.ops, value, {},
      [](const ir::Op& op) { return op.outputs.empty() ? 0 : op.outputs[0]; });
  return op != function.ops.end() && op->outputs == ir::ValueIds{value}
             ? &*op
             : nullptr;
}

// Restates `term` by an operand of `op`, which computes its base.
bool StepBack(const Builder& builder, const ir::Op& op, Term& term) {
  if (op.inputs.empty() || !IsInteger(builder.DataTypeOf(op.inputs[0]))) {
    return false;
  }
  if (op.type == "reshape" ||
      (op.type == "cast" && op.attrs.Type("dtype") != DataType::kUInt8)) {
    term.base = op.inputs[0];
    return true;
  }
  if (op.type == "concat" && op.attrs.Int("axis") == 0) {
    for (const ir::ValueId part : op.inputs) {
      term.base = part;
      if (term.element < builder.TypeOf(part).num_elements()) break;
      term.element -= builder.TypeOf(part).num_elements();
    }
    return true;
  }
  if (op.type != "add" && op.type != "sub") return false;
  for (const int side : {1, 0}) {
    const Tensor* addend = builder.ConstantValue(op.inputs[side]);
    if (addend == nullptr || addend->num_elements() != 1 ||
        (op.type == "sub" && side == 0)) {
      continue;
    }
    const auto number = static_cast<uint64_t>(addend->ToInts()[0]);
    term.offset += op.type == "add" ? number : -number;
    term.base = op.inputs[1 - side];
    return true;
  }
  return false;
}

Term Trace(Walker& walker, Term term) {
  for (int step = 0; step < kMaxTracedOps; ++step) {
    if (const Tensor* known = walker.builder().ConstantValue(term.base)) {
      return {.offset = term.offset + known->ToInts()[term.element]};
    }
    const ir::Op* op = ProducerOf(walker.function(), term.base);
    if (op == nullptr || !StepBack(walker.builder(), *op, term)) break;
  }
  return term;
}

// One for each axis, or else none.
std::vector<Term> ReadTerms(PaddleOp& op, std::string_view name, size_t count) {
  std::vector<Term> terms;
  if (!op.IsTensor(name)) {
    for (const int64_t bound : op.IntList(name)) {
      terms.push_back({.offset = static_cast<uint64_t>(bound)});
    }
  } else {
    for (const Value part : op.Inputs(name)) {
      if (!IsInteger(part.dtype()) || part.num_elements() > kMaxRank) return {};
      for (int64_t i = 0; i < part.num_elements(); ++i) {
        terms.push_back(Trace(op.walker(), {part.id(), i}));
      }
    }
  }
  return terms.size() == count ? terms : std::vector<Term>();
}

Value IndexOf(PaddleOp& op, const Term& term) {
  const Value base(op.builder(), term.base);
  const Value element =
      Cast(Slice(Reshape(base, {base.num_elements()}), 0, term.element, 1),
           DataType::kInt64);
  if (term.offset == 0) return element;
  return element +
         Value(op.builder(),
               op.builder().IntVector({static_cast<int64_t>(term.offset)}));
}

std::optional<SliceBounds> ReadWithoutAsking(PaddleOp& op, const Ints& axes,
                                             const Ints& dropped) {
  const std::vector<Term> starts = ReadTerms(op, "starts", axes.size());
  const std::vector<Term> ends = ReadTerms(op, "ends", axes.size());
  if (starts.empty() || ends.empty()) return std::nullopt;
  SliceBounds bounds;
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto& [start, end] = std::pair(starts[i], ends[i]);
    const bool is_fixed =
        start.base == ir::kNoValue && end.base == ir::kNoValue;
    // Past the end, x[i:i+1] is empty where a gather fails. So outside a region
    // it is better to ask for i.
    const bool takes_one =
        absl::c_linear_search(dropped, axes[i]) ||
        (op.walker().in_region() && start.base == end.base &&
         start.element == end.element && end.offset - start.offset == 1);
    if (!is_fixed && (!takes_one || start.base == ir::kNoValue)) {
      return std::nullopt;
    }
    bounds.starts.push_back(is_fixed ? static_cast<int64_t>(start.offset) : 0);
    bounds.ends.push_back(is_fixed ? static_cast<int64_t>(end.offset) : 1);
    bounds.indices.push_back(is_fixed ? std::nullopt
                                      : std::optional(IndexOf(op, start)));
  }
  return bounds;
}

}  // namespace

SliceBounds ReadSliceBounds(PaddleOp& op, const Ints& axes,
                            const Ints& dropped) {
  const auto is_one = [](int64_t step) { return step == 1; };
  if (absl::c_all_of(op.IntList("steps"), is_one)) {
    if (auto bounds = ReadWithoutAsking(op, axes, dropped)) return *bounds;
  }
  SliceBounds bounds{op.IntList("starts"), op.IntList("ends")};
  bounds.indices.resize(bounds.starts.size());
  return bounds;
}

}  // namespace regatta::ops::lowering
