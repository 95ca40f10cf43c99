#include "ir/analysis/liveness.h"

#include <vector>

#include "ir/core/function.h"

namespace regatta::ir {

std::vector<LiveRange> ComputeLiveness(const Function& function) {
  std::vector<LiveRange> ranges(function.values.size());
  int index = 0;
  for (const Op& op : function.ops) {
    for (const ValueId input : op.inputs) ranges[input].last = index;
    for (const ValueId output : op.outputs) ranges[output] = {index, index};
    ++index;
  }
  for (const Binding& output : function.outputs) {
    ranges[output.value].last = index;
  }
  return ranges;
}

}  // namespace regatta::ir
