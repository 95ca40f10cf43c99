#ifndef REGATTA_OPS_IMPORT_WINDOW_H_
#define REGATTA_OPS_IMPORT_WINDOW_H_

// What convolution and pooling have in common.

#include "framework/base/shape.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {

// For each image dimension.
struct Padding {
  Ints before;
  Ints after;
  bool is_same = false;  // From the algorithm SAME, which also undoes dilation.
};

// Reads `paddings` and `padding_algorithm`. The lists are of one length.
Padding ReadPadding(PaddleOp& op, IntSpan image, IntSpan window,
                    IntSpan strides);

// The sizes after the batch and the channels.
Ints ImageSizes(Value channels_first);

Value ToChannelsFirst(Value x, bool channels_last);
Value FromChannelsFirst(Value x, bool channels_last);

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_WINDOW_H_
