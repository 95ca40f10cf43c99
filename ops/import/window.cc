#include "ops/import/window.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string_view>

#include "framework/base/shape.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {

Padding ReadPadding(PaddleOp& op, IntSpan image, IntSpan window,
                    IntSpan strides) {
  const int64_t count = std::ssize(image);
  const bool two_sided = std::ssize(op.IntList("paddings")) == 2 * count;
  const Ints given = op.Sizes("paddings", two_sided ? 2 * count : count, 0);
  const std::string_view algorithm =
      op.Choice("padding_algorithm", {"EXPLICIT", "SAME", "VALID"});
  Padding padding = {Ints(count, 0), Ints(count, 0), algorithm == "SAME"};
  for (int64_t i = 0; i < count; ++i) {
    if (algorithm == "EXPLICIT") {
      padding.before[i] = given[two_sided ? 2 * i : i];
      padding.after[i] = given[two_sided ? 2 * i + 1 : i];
    } else if (padding.is_same) {
      const int64_t results = (image[i] + strides[i] - 1) / strides[i];
      const int64_t total = std::max<int64_t>(
          (results - 1) * strides[i] + window[i] - image[i], 0);
      padding.before[i] = total / 2;
      padding.after[i] = total - total / 2;
    }
  }
  return padding;
}

Ints ImageSizes(Value channels_first) {
  const Shape& shape = channels_first.shape();
  return shape.size() < 2 ? Ints() : Ints(shape.begin() + 2, shape.end());
}

Value ToChannelsFirst(Value x, bool channels_last) {
  return channels_last ? MoveAxis(x, x.rank() - 1, 1) : x;
}

Value FromChannelsFirst(Value x, bool channels_last) {
  return channels_last ? MoveAxis(x, 1, x.rank() - 1) : x;
}

}  // namespace regatta::ops::lowering
