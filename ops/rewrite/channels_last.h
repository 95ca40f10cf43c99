#ifndef REGATTA_OPS_REWRITE_CHANNELS_LAST_H_
#define REGATTA_OPS_REWRITE_CHANNELS_LAST_H_

#include <optional>

#include "ops/cpu/request.h"
#include "ops/rewrite/editor.h"

namespace regatta::rewrite {

// Moves the channels of convolutions last, and keeps them there through the ops
// that follow, so that only the ends of a chain need a transpose.
// Without a `backend` whose kernels limit it, every convolution is moved.
void MoveChannelsLast(Editor& editor, std::optional<cpu::Backend> backend);

}  // namespace regatta::rewrite

#endif  // REGATTA_OPS_REWRITE_CHANNELS_LAST_H_
