#ifndef REGATTA_OPS_PASSES_RECOGNIZE_LOGITS_H_
#define REGATTA_OPS_PASSES_RECOGNIZE_LOGITS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/core/function.h"

namespace regatta::ops {

// With fewer classes, logits take no more room than other activations, and are
// not worth computing twice.
inline constexpr int64_t kLeastClassesToRecognize = 2048;

// Finds a linear layer that only a cross-entropy with class labels reads, and
// writes both in the ops of ops/defs/logits.h. The logits may be cast, and
// their rows sliced or reshaped. Returns whether it found any.
absl::StatusOr<bool> RecognizeLogits(ir::Function& function,
                                     absl::Span<const ir::ValueId> trained);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_PASSES_RECOGNIZE_LOGITS_H_
