#include "ops/autodiff/gradient_path.h"

#include <algorithm>

#include "framework/base/data_type.h"
#include "ops/defs/queries.h"

namespace regatta::ops {
namespace {

bool AnyIn(const ir::ValueIds& values, const std::vector<bool>& set) {
  return std::ranges::any_of(values, [&](ir::ValueId id) { return set[id]; });
}

}  // namespace

std::vector<bool> VariesWith(const ir::Function& function,
                             absl::Span<const ir::ValueId> sources) {
  std::vector<bool> varies(function.values.size());
  const auto mark = [&](absl::Span<const ir::ValueId> values) {
    for (const ir::ValueId id : values) {
      varies[id] = IsFloat(function.TypeOf(id).dtype);
    }
  };
  mark(sources);
  for (const ir::Op& op : function.ops) {
    if (!PropertiesOf(op).stops_gradient && AnyIn(op.inputs, varies)) {
      mark(op.outputs);
    }
  }
  return varies;
}

std::vector<bool> OnGradientPath(const ir::Function& function,
                                 absl::Span<const ir::ValueId> sources,
                                 absl::Span<const ir::ValueId> targets) {
  const std::vector<bool> varies = VariesWith(function, sources);
  std::vector<bool> on_path(function.values.size());
  for (const ir::ValueId id : targets) on_path[id] = varies[id];
  for (auto op = function.ops.rbegin(); op != function.ops.rend(); ++op) {
    if (!AnyIn(op->outputs, on_path)) continue;
    for (const ir::ValueId id : op->inputs) on_path[id] = varies[id];
  }
  return on_path;
}

}  // namespace regatta::ops
