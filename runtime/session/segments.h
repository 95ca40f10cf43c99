#ifndef REGATTA_RUNTIME_SESSION_SEGMENTS_H_
#define REGATTA_RUNTIME_SESSION_SEGMENTS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/propagate/pins.h"
#include "framework/base/tensor.h"
#include "framework/io/model.h"
#include "runtime/session/compile.h"
#include "runtime/session/loaded_model.h"

// Ways through the segments of a model. Most models have only one.

namespace regatta {

// What a segment that draws random numbers takes after its other inputs.
Tensor StepTensor(int64_t step);

// Removes the answers from a segment's outputs, which leaves the next's inputs.
std::vector<Tensor> TakeAnswers(const Handover& next,
                                std::vector<Tensor>& outputs);

// A step's *history* is the bytes of its segments' answers, in order. With the
// input sizes, it determines each segment.
void AppendToHistory(absl::Span<const Tensor> answers, std::string& history);

// `first`, and the segments that followed it in a step with this history.
absl::StatusOr<std::vector<CompiledModel>> CompileHistory(
    const Model& model, CompiledModel first, absl::Span<const Pin> pins,
    std::string_view history);

// Runs `first` and the segments after it in this process, unsplit and unfused
// whatever their plans. `visit` sees each segment first, with its whole inputs.
absl::StatusOr<std::vector<Tensor>> RunUnsplit(
    const LoadedModel& loaded, CompiledModel first, absl::Span<const Pin> pins,
    absl::Span<const Tensor> inputs, int64_t step, int threads,
    absl::FunctionRef<absl::Status(const CompiledModel&,
                                   absl::Span<const Tensor>)>
        visit);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_SEGMENTS_H_
