#ifndef REGATTA_OPS_IMPORT_RECOMPUTE_MARKS_H_
#define REGATTA_OPS_IMPORT_RECOMPUTE_MARKS_H_

#include <cstdint>
#include <optional>

#include "absl/types/span.h"
#include "framework/op_desc.h"
#include "ir/core/function.h"

namespace regatta::ops::lowering {

// Paddle's `recompute` marks the ops of each call with one number.
std::optional<int64_t> RecomputeCallOf(const OpDesc& op);

// Sets `is_recompute` on the ops of each call, but for those that give its
// results, from which the next call starts again. `calls` has an entry for each
// op, and `results` are read after the last.
void MarkRecomputed(absl::Span<const std::optional<int64_t>> calls,
                    absl::Span<const ir::ValueId> results,
                    ir::Function& function);

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_RECOMPUTE_MARKS_H_
