#ifndef REGATTA_AUTO_PARALLEL_PLANNER_IMPORT_SEGMENT_H_
#define REGATTA_AUTO_PARALLEL_PLANNER_IMPORT_SEGMENT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/planner/plan_options.h"
#include "auto_parallel/step/step_request.h"
#include "framework/base/tensor.h"
#include "framework/io/model.h"
#include "ir/core/function.h"
#include "ir/passes/pass_manager.h"
#include "ops/import/import.h"

namespace regatta {

// A segment that is ready to be split: simplified, in its precision, and with
// the annotations on its ops.
struct ImportedSegment {
  ops::Segment segment;

  // See ops::ImportedLoss.
  std::vector<std::string> frozen;
  std::vector<ops::LoraTarget> lora_targets;

  StepRequest request;  // With the annotations' pins before its own.

  // See ResolvePins. It is empty if the model has only this segment.
  std::vector<ir::Binding> other_segments;
};

// `options` are complete.
absl::StatusOr<ImportedSegment> ImportFirst(
    const Model& model, const ops::InputShapes& shapes,
    const PlanOptions& options, const ir::PassObserver& observer = nullptr);
absl::StatusOr<ImportedSegment> ImportNext(const Model& model,
                                           const ops::Remainder& rest,
                                           absl::Span<const Tensor> answers,
                                           const PlanOptions& options);

// The first size of the first input that has one, or 0.
int64_t BatchOf(const ir::Function& function);

// How many microbatches its batch gets under a plan that was for another.
int64_t MicrobatchesFor(const ir::Function& function, int64_t planned);

// What a pin may name in some segment of the model.
std::vector<ir::Binding> NamesInAllSegments(const Model& model);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PLANNER_IMPORT_SEGMENT_H_
