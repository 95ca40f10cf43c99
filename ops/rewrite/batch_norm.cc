#include "framework/base/shape.h"
#include "ir/core/function.h"
#include "ops/rewrite/editor.h"
#include "ops/rewrite/passes.h"

namespace regatta::rewrite {

void ExpandBatchNorms(Editor& editor) {
  for (const ir::Op& op : editor.ops()) {
    if (op.type != "batch_norm" || !editor.IsCandidate(op)) continue;
    editor.Replace(op);
    ir::ValueId x = op.inputs[0];
    const ir::ValueId epsilon =
        editor.Scalar(static_cast<float>(op.attrs.Float("epsilon")));
    const ir::ValueId deviation =
        editor.Emit("sqrt", {editor.Emit("add", {op.inputs[4], epsilon})});
    const ir::ValueId scale = editor.Emit("div", {op.inputs[1], deviation});
    Shape channels(editor.TypeOf(x).rank(), 1);
    channels[1] = editor.ShapeOf(x)[1];
    ir::ValueId shift = op.inputs[2];
    if (editor.IsWeight(scale) && editor.IsWeight(op.inputs[3])) {
      shift = editor.Emit("sub",
                          {shift, editor.Emit("mul", {op.inputs[3], scale})});
    } else {
      x = editor.Emit("sub", {x, editor.Reshape(op.inputs[3], channels)});
    }
    const ir::ValueId scaled =
        editor.Emit("mul", {x, editor.Reshape(scale, channels)});
    editor.Define(op.outputs[0], "add",
                  {scaled, editor.Reshape(shift, channels)}, {});
  }
}

}  // namespace regatta::rewrite
