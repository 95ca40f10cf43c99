#include "auto_parallel/propagate/selected_rows.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "auto_parallel/layout/layout.h"
#include "ops/defs/flops.h"
#include "ops/defs/queries.h"

namespace regatta {

std::vector<PinnedValue> DealSelectedRows(const ir::Function& function,
                                          const Plan& plan) {
  if (std::ranges::none_of(function.ops, ops::HasFlops)) return {};
  std::vector<bool> is_parameter(function.values.size());
  for (const ir::Binding& parameter : function.parameters) {
    is_parameter[parameter.value] = true;
  }

  std::vector<PinnedValue> pins;
  for (size_t index = 0; index < function.ops.size(); ++index) {
    const ir::Op& op = function.ops[index];
    const ops::OpProperties& properties = ops::PropertiesOf(op);
    if (properties.kind != ops::OpKind::kGather ||
        properties.picks != ops::Picks::kRows || is_parameter[op.inputs[0]] ||
        function.TypeOf(op.inputs[1]).rank() != 1) {
      continue;
    }
    const int axis = static_cast<int>(op.attrs.Int("axis"));
    const OpSplit& split = plan.SplitOf(index);
    const Axes axes = AxesOf(plan.layouts[split.operands[0]].dim(axis));
    std::vector<DimLayout> dims = plan.layouts[split.results[0]].dims();
    const int64_t rows = function.TypeOf(op.outputs[0]).shape[axis];
    if (axes.empty() || !AxesOf(dims[axis]).empty() || rows < 2) continue;
    dims[axis] = {{rows, axes}};
    pins.push_back({op.outputs[0], Layout(std::move(dims))});
  }
  return pins;
}

}  // namespace regatta
