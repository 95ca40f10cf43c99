#ifndef REGATTA_OPS_REWRITE_CHANNELS_LAST_H_
#define REGATTA_OPS_REWRITE_CHANNELS_LAST_H_

#include "ops/rewrite/editor.h"

namespace regatta::rewrite {

// Moves the channels of convolutions last, and keeps them there through the ops
// that follow, so that only the ends of a chain need a transpose.
void MoveChannelsLast(Editor& editor);

}  // namespace regatta::rewrite

#endif  // REGATTA_OPS_REWRITE_CHANNELS_LAST_H_
