#ifndef REGATTA_OPS_PASSES_ATTENTION_PATTERN_H_
#define REGATTA_OPS_PASSES_ATTENTION_PATTERN_H_

#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/core/function.h"

namespace regatta::ops {

// Replaces each softmax(q k^T, scaled and masked) v by the op `attention`,
// unless something else reads the scores or the probabilities. It is a pattern
// of recognize.h.
absl::StatusOr<bool> RecognizeAttention(ir::Function& function,
                                        absl::Span<const ir::ValueId> trained);

// The square weights from which the masks of such an attention are cut.
std::vector<ir::Binding> MaskWeights(const ir::Function& function);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_PASSES_ATTENTION_PATTERN_H_
