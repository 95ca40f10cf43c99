#ifndef REGATTA_RUNTIME_STEP_INPUT_PARTS_H_
#define REGATTA_RUNTIME_STEP_INPUT_PARTS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/selection.h"
#include "framework/base/tensor.h"
#include "ir/core/function.h"

namespace regatta {

// What a rank reads of a batch, for one input of one microbatch.
struct InputPart {
  int source = 0;  // An output of the prologue. See Microbatches.
  Selection selection;
};

// The prologue's inputs: `batch`, and `step` if it takes that. Unless they are
// shards, it checks their types.
absl::StatusOr<std::vector<Tensor>> WithStep(const ir::Function& prologue,
                                             absl::Span<const Tensor> batch,
                                             int64_t step,
                                             bool are_shards = false);

// A part that is all of its source shares its elements.
std::vector<Tensor> CutParts(absl::Span<const Tensor> sources,
                             absl::Span<const InputPart> parts);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_STEP_INPUT_PARTS_H_
