#ifndef REGATTA_RUNTIME_SESSION_INPUTS_H_
#define REGATTA_RUNTIME_SESSION_INPUTS_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/step/step_plan.h"
#include "framework/base/tensor.h"
#include "framework/io/dataset.h"
#include "framework/io/model.h"
#include "ops/import/import.h"

namespace regatta {

// Reads "ids=8x128,mask=8x128".
absl::StatusOr<ops::InputShapes> ParseInputShapes(std::string_view text);

// The model's inputs, in its order, from arrays that bear their names. One
// that is missing, has another shape or cannot be converted safely is an error.
// The optional inputs that `data` has come last, and tokens must be in range.
absl::StatusOr<std::vector<Tensor>> MatchInputs(const Model& model,
                                                const Dataset& data);

// `inputs` are those that MatchInputs gave for `data`.
ops::InputShapes ShapesOf(const Model& model, absl::Span<const Tensor> inputs,
                          const Dataset& data = {});

// The prologue's IndexBounds, with those of the microbatches that it feeds.
std::vector<int64_t> PrologueBounds(const Microbatches& batches);

// For a whole batch. Floats lie in [-1, 1). Integers that index a table lie
// within it, and other integers are 0 or 1.
absl::StatusOr<std::vector<Tensor>> RandomInputs(const StepPlan& plan,
                                                 uint64_t seed);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_INPUTS_H_
