#include "ops/autodiff/narrow_weights.h"

#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "framework/base/half.h"
#include "ops/defs/queries.h"

namespace regatta::ops {
namespace {

constexpr DataType kWide = DataType::kFloat32;

// Retypes the parameters, and says for each value whether it is one of them.
std::vector<bool> NarrowParameters(
    const std::map<std::string, DataType>& stored, ir::Module& module) {
  ir::Function& function = module.function;
  std::vector<bool> is_output(function.values.size());
  std::set<std::string_view> written;
  for (const auto& [name, value] : function.outputs) {
    is_output[value] = true;
    written.insert(name);
  }
  std::vector<bool> is_narrow(function.values.size());
  for (const auto& [name, value] : function.parameters) {
    const auto dtype = stored.find(name);
    if (dtype == stored.end() || !IsHalf(dtype->second) || is_output[value] ||
        written.contains(name) || function.TypeOf(value).dtype != kWide ||
        module.trainable.contains(name)) {
      continue;
    }
    function.values[value].dtype = dtype->second;
    is_narrow[value] = true;
  }
  return is_narrow;
}

}  // namespace

void NarrowFrozenWeights(const std::map<std::string, DataType>& stored,
                         ir::Module& module) {
  const std::vector<bool> is_narrow = NarrowParameters(stored, module);
  ir::Function& function = module.function;
  for (ir::Op& op : std::exchange(function.ops, {})) {
    ir::Op cast{"cast", {}, {}, {{"dtype", kWide}}, op.origin};
    // An embedding widens only the rows that it picks.
    if (KindOf(op) == OpKind::kGather && is_narrow[op.inputs[0]]) {
      cast.outputs = op.outputs;
      cast.inputs = op.outputs = {
          function.AddValue({function.TypeOf(op.inputs[0]).dtype,
                             function.TypeOf(op.outputs[0]).shape})};
      function.ops.push_back(std::move(op));
      function.ops.push_back(std::move(cast));
      continue;
    }
    for (ir::ValueId& input : op.inputs) {
      if (!is_narrow[input]) continue;
      cast.inputs = {input};
      const TensorType wide{kWide, function.TypeOf(input).shape};
      input = function.AddOp(cast, {wide})[0];
    }
    function.ops.push_back(std::move(op));
  }
}

}  // namespace regatta::ops
