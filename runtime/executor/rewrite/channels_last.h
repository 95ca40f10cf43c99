#ifndef REGATTA_RUNTIME_EXECUTOR_REWRITE_CHANNELS_LAST_H_
#define REGATTA_RUNTIME_EXECUTOR_REWRITE_CHANNELS_LAST_H_

#include "ops/cpu/request.h"
#include "runtime/executor/rewrite/editor.h"

namespace regatta::rewrite {

// Moves the channels of convolutions last, and keeps them there through the ops
// that follow, so that only the ends of a chain need a transpose.
void MoveChannelsLast(Editor& editor, cpu::Backend backend);

}  // namespace regatta::rewrite

#endif  // REGATTA_RUNTIME_EXECUTOR_REWRITE_CHANNELS_LAST_H_
