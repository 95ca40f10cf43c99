#ifndef REGATTA_OPS_DEFS_ATTENTION_WINDOW_H_
#define REGATTA_OPS_DEFS_ATTENTION_WINDOW_H_

#include <cstdint>
#include <optional>

#include "ir/core/attrs.h"

namespace regatta::ops {

// For the attributes of attention or its gradient: the window, if query i can
// see no keys but i - window + 1 to i.
std::optional<int64_t> SlidingWindowOf(const ir::Attrs& attrs);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_ATTENTION_WINDOW_H_
