#include "runtime/session/compile.h"

#include <utility>
#include <vector>

#include "auto_parallel/propagate/propagate.h"
#include "framework/base/status_macros.h"
#include "ops/passes/simplify.h"

namespace regatta {

absl::StatusOr<CompiledModel> Compile(const Model& model,
                                      const ops::InputShapes& shapes,
                                      const ProcessMesh& mesh,
                                      absl::Span<const Pin> pins,
                                      const ir::PassObserver& observer) {
  REGATTA_ASSIGN_OR_RETURN(ir::Function function, ops::Import(model, shapes));
  if (observer) observer("import", function);
  REGATTA_RETURN_IF_ERROR(ops::Simplify(function, observer));
  REGATTA_ASSIGN_OR_RETURN(const std::vector<PinnedValue> pinned,
                           ResolvePins(pins, function, mesh));
  Plan plan = Propagate(function, mesh, pinned);
  return CompiledModel{std::move(function), std::move(plan)};
}

}  // namespace regatta
