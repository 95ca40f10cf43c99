#ifndef REGATTA_RUNTIME_SESSION_COMPILE_H_
#define REGATTA_RUNTIME_SESSION_COMPILE_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/dist_attr/annotations.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/propagate/pins.h"
#include "auto_parallel/propagate/plan.h"
#include "framework/io/model.h"
#include "ir/core/function.h"
#include "ir/passes/pass_manager.h"
#include "ops/import/import.h"

namespace regatta {

// What a segment leaves for the next. See ops::Segment.
struct Handover {
  std::shared_ptr<const ops::Remainder> rest;  // Null after the last segment.
  size_t num_answers = 0;                      // These are replicated.
  std::vector<Layout> layouts;                 // Of the other outputs.
  Annotations annotations;
  DataType precision = DataType::kFloat32;
};

// A model for given input sizes, or a segment of one, and how it is split.
struct CompiledModel {
  ir::Function function;
  Plan plan;
  Handover next;
  std::vector<PinnedValue> pinned;  // By pins or by annotations.
};

// The first segment of a model, ready to be split.
struct SegmentToPlan {
  const ir::Function& function;
  absl::Span<const PinnedValue> pinned;

  // See ResolvePins. It is empty unless more segments follow.
  absl::Span<const ir::Binding> other_segments;
};
using SegmentPlanner =
    std::function<absl::StatusOr<Plan>(const SegmentToPlan&)>;

// Imports, simplifies and plans. Needs neither weights nor devices, and gives
// the same result in every process. `observer` sees each pass. A `precision`
// of float16 or bfloat16 makes a float32 model compute in that. Without a
// `planner`, propagation completes the pins.
absl::StatusOr<CompiledModel> Compile(
    const Model& model, const ops::InputShapes& shapes, const ProcessMesh& mesh,
    absl::Span<const Pin> pins, const ir::PassObserver& observer = nullptr,
    const ops::ImportOptions& options = {}, const Annotations& annotations = {},
    DataType precision = DataType::kFloat32,
    const SegmentPlanner& planner = nullptr);

absl::StatusOr<CompiledModel> CompileNext(const Model& model,
                                          const Handover& previous,
                                          absl::Span<const Tensor> answers,
                                          const ProcessMesh& mesh,
                                          absl::Span<const Pin> pins);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_COMPILE_H_
