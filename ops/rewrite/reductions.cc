#include <algorithm>
#include <cstdint>

#include "ops/rewrite/passes.h"

namespace regatta::rewrite {

void SplitLargeSums(Editor& editor) {
  constexpr int64_t kLeastElements = 1 << 16;
  constexpr int64_t kLeastTerms = 32;  // In each of the first sums.
  for (const ir::Op& op : editor.ops()) {
    if (op.type != "reduce_sum" || !editor.IsCandidate(op)) continue;
    const Shape shape = editor.ShapeOf(op.inputs[0]);
    Ints axes = op.attrs.IntList("axes");
    const auto leading = std::ranges::find(axes, 0);
    const TensorType result = editor.TypeOf(op.outputs[0]);
    if (leading == axes.end() || shape[0] == 1 ||
        NumElements(shape) <
            std::max(kLeastElements,
                     kLeastTerms * shape[0] * result.num_elements())) {
      continue;
    }
    axes.erase(leading);
    editor.Replace(op);
    ir::ValueId sum =
        editor.Emit("cast", op.inputs, {{"dtype", DataType::kFloat64}});
    sum = editor.Emit("reduce_sum", {sum}, {{"axes", axes}});
    sum = editor.Emit("reduce_sum", {sum}, {{"axes", Ints{0}}});
    editor.Define(op.outputs[0], "cast", {editor.Reshape(sum, result.shape)},
                  {{"dtype", result.dtype}});
  }
}

}  // namespace regatta::rewrite
