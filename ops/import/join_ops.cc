#include <cstddef>
#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "framework/base/shape.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {
namespace {

void LowerConcat(PaddleOp& op) {
  Values parts = op.Inputs("x");
  // Programs from before 2.5 join sizes that have since become scalars.
  for (Value& part : parts) part = AtLeastVector(part);
  op.Set(Concat(parts, op.Axis("axis", parts[0].rank(), 0)));
}

void LowerStack(PaddleOp& op) {
  const Values parts = op.Inputs("x");
  op.Set(Stack(parts, op.Axis("axis", parts[0].rank() + 1, 0)));
}

// Far more results than any program names.
constexpr int64_t kMaxParts = 1 << 20;

// The sizes of `num` equal parts, or `sections`, of which one may be -1.
Ints ReadSections(PaddleOp& op, int64_t total) {
  const int64_t count = op.Size("num", 0);
  Ints sizes = op.IntList("sections");
  if (!op.Require(count <= kMaxParts, "'num' is too large")) return {};
  if (count > 0) sizes.assign(count, total / count);
  int64_t left = total;
  for (const int64_t size : sizes) {
    if (size > 0 && left >= 0) left -= size;
  }
  if (auto* open = absl::c_find(sizes, -1); open != sizes.end()) {
    *open = std::exchange(left, 0);
  }
  if (left != 0 ||
      absl::c_any_of(sizes, [](int64_t size) { return size < 0; })) {
    op.builder().Fail(absl::StrCat("cannot split a size of ", total, " into [",
                                   absl::StrJoin(sizes, ", "), "]"));
    return {};
  }
  return sizes;
}

void LowerSplit(PaddleOp& op) {
  const Value x = op.Input("x");
  const int64_t axis = op.Axis("axis", x.rank(), 0);
  Values parts;
  int64_t start = 0;
  for (const int64_t size : ReadSections(op, x.dim(axis))) {
    parts.push_back(Slice(x, axis, start, size));
    start += size;
  }
  op.SetList(parts);
}

void LowerUnbind(PaddleOp& op) {
  const Value x = op.Input("x");
  const int64_t axis = op.Axis("axis", x.rank(), 0);
  const int64_t count = x.dim(axis);
  const int64_t expected = op.Int("num");
  if (!op.Require(count <= kMaxParts, "it has too many results") ||
      !op.Require(expected <= 0 || expected == count,
                  "'num' is not the size of the axis")) {
    return;
  }
  Values parts;
  for (int64_t i = 0; i < count; ++i) parts.push_back(Pick(x, axis, i));
  op.SetList(parts);
}

// These three make and take apart PIR's vectors of tensors.
void LowerCombine(PaddleOp& op) { op.SetList(op.AllInputs()); }

void LowerVectorSplit(PaddleOp& op) {
  const Values items = op.Inputs("x");
  for (size_t i = 0; i < items.size(); ++i) op.Set(items[i], i);
}

void LowerVectorItem(PaddleOp& op) {
  const Values items = op.Inputs("x");
  const int64_t index = op.Size("index", 0);
  if (op.Require(index < std::ssize(items), "'index' is out of range")) {
    op.Set(items[index]);
  }
}

}  // namespace

std::vector<Lowering> JoinLowerings() {
  return {
      {"concat(x axis)", "concat", LowerConcat},
      {"stack(x)", "stack -> Y", LowerStack},
      {"split(x sections axis)", "split", LowerSplit},
      {"split_with_num(x axis)", "", LowerSplit},
      {"unbind(x)", "unbind", LowerUnbind},
      {"unstack(x)", "unstack -> Y", LowerUnbind},
      {"builtin.combine", "", LowerCombine},
      {"builtin.split(x)", "", LowerVectorSplit},
      {"builtin.slice(x)", "", LowerVectorItem},
  };
}

}  // namespace regatta::ops::lowering
