#ifndef REGATTA_RUNTIME_SESSION_COMPILE_H_
#define REGATTA_RUNTIME_SESSION_COMPILE_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/propagate/pins.h"
#include "auto_parallel/propagate/plan.h"
#include "framework/io/model.h"
#include "ir/core/function.h"
#include "ir/passes/pass_manager.h"
#include "ops/import/import.h"

namespace regatta {

// A model for given input sizes, and how it is split.
struct CompiledModel {
  ir::Function function;
  Plan plan;
};

// Imports, simplifies and plans. Needs neither weights nor devices, and gives
// the same result in every process. `observer` sees each stage.
absl::StatusOr<CompiledModel> Compile(
    const Model& model, const ops::InputShapes& shapes, const ProcessMesh& mesh,
    absl::Span<const Pin> pins, const ir::PassObserver& observer = nullptr);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_COMPILE_H_
