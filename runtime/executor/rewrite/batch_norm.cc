#include "runtime/executor/rewrite/batch_norm.h"

#include <algorithm>

#include "framework/base/shape.h"
#include "ir/core/function.h"
#include "runtime/executor/rewrite/editor.h"

namespace regatta::rewrite {

void ExpandBatchNorms(Editor& editor) {
  for (const ir::Op& op : editor.ops()) {
    if (op.type != "batch_norm" || !editor.IsCandidate(op) ||
        !std::all_of(op.inputs.begin() + 1, op.inputs.end(),
                     [&](ir::ValueId v) { return editor.IsWeight(v); })) {
      continue;
    }
    editor.Replace(op);
    const ir::ValueId x = op.inputs[0];
    const ir::ValueId epsilon =
        editor.Scalar(static_cast<float>(op.attrs.Float("epsilon")));
    const ir::ValueId deviation =
        editor.Emit("sqrt", {editor.Emit("add", {op.inputs[4], epsilon})});
    const ir::ValueId scale = editor.Emit("div", {op.inputs[1], deviation});
    const ir::ValueId shift = editor.Emit(
        "sub", {op.inputs[2], editor.Emit("mul", {op.inputs[3], scale})});

    Shape channels(editor.TypeOf(x).rank(), 1);
    channels[1] = editor.ShapeOf(x)[1];
    const ir::ValueId scaled =
        editor.Emit("mul", {x, editor.Reshape(scale, channels)});
    editor.Define(op.outputs[0], "add",
                  {scaled, editor.Reshape(shift, channels)}, {});
  }
}

}  // namespace regatta::rewrite
