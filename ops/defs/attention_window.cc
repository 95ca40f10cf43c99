#include "ops/defs/attention_window.h"

#include <array>

#include "ops/defs/attention.h"

namespace regatta::ops {

std::optional<int64_t> SlidingWindowOf(const ir::Attrs& attrs) {
  const auto in = AttentionOperands<int>::Unpack(
      std::array<int, kNumAttentionOperands>{}, attrs);
  if (!attrs.Bool("causal") || attrs.Int("window") == 0 ||
      attrs.Int("query_offset") != attrs.Int("key_offset") ||
      in.query_positions || in.key_positions) {
    return std::nullopt;
  }
  return attrs.Int("window");
}

}  // namespace regatta::ops
