#include "ops/rewrite/trace.h"

#include <cmath>
#include <cstddef>
#include <optional>
#include <ranges>
#include <vector>

#include "absl/functional/function_ref.h"
#include "framework/base/shape.h"
#include "ir/core/attrs.h"
#include "ir/core/function.h"
#include "ops/rewrite/editor.h"
#include "ops/rewrite/view.h"

namespace regatta::rewrite {
namespace {

// Enough for any model, and it keeps the pass linear.
constexpr size_t kLongestChain = 8;

bool IsViewOp(const Editor& editor, const ir::Op& op) {
  // Part of a weight is better cut out at load than kept with all the rest.
  return op.type == "reshape" || op.type == "transpose" ||
         op.type == "broadcast" ||
         (op.type == "slice" && !editor.IsWeight(op.outputs[0]));
}

std::optional<fused::View> Apply(const ir::Op& op, const fused::View& view) {
  const ir::Attrs& attrs = op.attrs;
  if (op.type == "reshape") return view.Reshaped(attrs.IntList("shape"));
  if (op.type == "transpose") return view.Transposed(attrs.IntList("perm"));
  if (op.type == "broadcast") return view.Broadcast(attrs.IntList("shape"));
  return view.Sliced(attrs.IntList("starts"), attrs.IntList("sizes"),
                     attrs.IntList("steps"));
}

}  // namespace

Traced Trace(const Editor& editor, ir::ValueId value,
             absl::FunctionRef<bool(const fused::View&)> accept) {
  Traced best{value, fused::View::Dense(editor.ShapeOf(value))};
  std::vector<const ir::Op*> chain;
  for (size_t length = 0; length < kLongestChain; ++length) {
    const ir::Op* op = editor.ProducerOf(value);
    // Reading past a fused op would keep alive all that it was fused with.
    if (op == nullptr || editor.IsTaken(*op) || !IsViewOp(editor, *op)) break;
    chain.push_back(op);
    value = op->inputs[0];
    std::optional<fused::View> view = fused::View::Dense(editor.ShapeOf(value));
    for (const ir::Op* link : std::views::reverse(chain)) {
      if (view) view = Apply(*link, *view);
    }
    if (view && accept(*view)) best = {value, *view};
  }
  return best;
}

std::optional<Scaling> AsScaling(const Editor& editor, const ir::Op& op) {
  if (op.type != "mul" && op.type != "div") return std::nullopt;
  for (int side = 0; side < (op.type == "mul" ? 2 : 1); ++side) {
    const std::optional<double> number = editor.ScalarOf(op.inputs[1 - side]);
    if (number && std::isnormal(static_cast<float>(*number)) &&
        editor.ShapeOf(op.inputs[side]) == editor.ShapeOf(op.outputs[0])) {
      return Scaling{op.inputs[side], op.type == "mul" ? *number : 1 / *number};
    }
  }
  return std::nullopt;
}

void CancelTransposes(Editor& editor) {
  for (const ir::Op& op : editor.ops()) {
    if (op.type != "transpose") continue;
    const TensorType type = editor.TypeOf(op.outputs[0]);
    if (type.num_elements() == 0) continue;
    const Traced traced =
        Trace(editor, op.outputs[0],
              [](const fused::View& view) { return view.IsDense(); });
    if (traced.base != op.outputs[0] &&
        editor.TypeOf(traced.base).num_elements() == type.num_elements()) {
      editor.Replace(op);
      editor.Define(op.outputs[0], "reshape", {traced.base},
                    {{"shape", type.shape}});
    }
  }
}

}  // namespace regatta::rewrite
