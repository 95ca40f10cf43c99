#ifndef REGATTA_OPS_DEFS_ATTENTION_H_
#define REGATTA_OPS_DEFS_ATTENTION_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "framework/base/shape.h"
#include "ir/core/attrs.h"

// attention(q, k, v, optional operands...; scale, [causal], [window],
//           [query_offset], [key_offset], [dropout], [seed], [with])
//     -> out, log_sum_exp, and with a bias log_remainder
//
//   out [B,S,H,Dv] is softmax(scale * q k^T + bias) v over the keys that each
//   query sees. Query head h reads key head h / (H / Hkv). log_sum_exp [B,S,H]
//   is that of the scores, before dropout; it is float32 unless q is float64.
//   A query that sees no key gives zeros and minus infinity. What a hidden key
//   holds, even a NaN, has no effect.
//
//   A bias such as -1e9 on all of a row's keys leaves log_sum_exp no digits for
//   the sum. log_remainder, of the same type, is what its rounding lost, so a
//   probability is exp((score - log_sum_exp) - log_remainder). It is 0 for a
//   query that sees no key, and has no gradient.
//
//   Query i is at position i + query_offset and key j at j + key_offset,
//   unless operands give the positions. `causal` hides keys at later positions
//   than the query, and a `window` above 0 hides those that are `window` or
//   more away from it.
//
//   `dropout` is the share of probabilities that become zero, and the rest are
//   scaled up. One is kept if `dropout` is at most the float32 that
//   random_uniform(the four counters; seed) has in its place in [B,H,S,T].
//
// attention_grad(the same operands, g, log_sum_exp, delta, [log_remainder];
//                the same attributes, [bias_gradient])
//     -> dq, dk, dv, and dbias if it is asked for
//
//   delta is the sum of g * out over Dv, less the gradient of log_sum_exp.
//   Given these for all keys, it may run on a block of the keys, and dq is then
//   that block's term.

namespace regatta::ops {

inline constexpr std::string_view kAttentionOp = "attention";
inline constexpr std::string_view kAttentionGradOp = "attention_grad";

inline constexpr size_t kNumAttentionOperands = 19;

// Which operands an op has, in the order of AttentionOperands. The attribute
// "with" names those after q, k and v.
using AttentionOperandSet = std::array<bool, kNumAttentionOperands>;
AttentionOperandSet ReadAttentionOperands(const ir::Attrs& attrs);
void WriteAttentionOperands(const AttentionOperandSet& set, ir::Attrs& attrs);

// The operands of either op by name, as values, types, tensors or indices:
//
//   ir::Attrs attrs = {{"scale", 0.125}, {"causal", true}};
//   const AttentionOperands<ir::ValueId> operands{.q = q, .k = k, .v = v};
//   const std::vector<ir::ValueId> inputs = operands.Pack(attrs);
//   builder.Emit(kAttentionOp, inputs, attrs);
//
// A dimension with a `?` may be 1, and is then broadcast. H? may also be Hkv.
// Integers are int32 or int64. If q has 16 bits, the bias and those of [B,S,H]
// may be float32; otherwise all floats have q's dtype.
template <typename T>
struct AttentionOperands {
  std::optional<T> q;  // [B,S,H,D]
  std::optional<T> k;  // [B,T,Hkv,D]
  std::optional<T> v;  // [B,T,Hkv,Dv]

  std::optional<T> bias;      // [B?,H?,S?,T?]. Minus infinity hides the key.
  std::optional<T> mask;      // [B?,H?,S?,T?] bool. False hides the key.
  std::optional<T> key_mask;  // [B?,T] bool. False is padding.

  // Integers, both or neither. A query sees only the keys of its own document.
  std::optional<T> query_documents;  // [B?,S]
  std::optional<T> key_documents;    // [B?,T]

  // Integers in any order. Each replaces its offset.
  std::optional<T> query_positions;  // [B?,S]
  std::optional<T> key_positions;    // [B?,T]

  // [B?,H?,T,2] or [B?,H?,T,4] integers: for each key, one or two ranges
  // [begin, end) of the positions of queries that do not see it.
  std::optional<T> hidden_rows;

  // Int64 vectors, exactly if there is dropout.
  std::optional<T> batch_counters;  // [B]
  std::optional<T> head_counters;   // [H]
  std::optional<T> query_counters;  // [S]
  std::optional<T> key_counters;    // [T]

  // Of attention_grad only.
  std::optional<T> g;              // [B,S,H,Dv]
  std::optional<T> log_sum_exp;    // [B,S,H]
  std::optional<T> delta;          // [B,S,H]
  std::optional<T> log_remainder;  // [B,S,H], exactly if there is a bias.

  static constexpr std::array<std::optional<T> AttentionOperands::*,
                              kNumAttentionOperands>
  Fields() {
    using A = AttentionOperands;
    return {&A::q,
            &A::k,
            &A::v,
            &A::bias,
            &A::mask,
            &A::key_mask,
            &A::query_documents,
            &A::key_documents,
            &A::query_positions,
            &A::key_positions,
            &A::hidden_rows,
            &A::batch_counters,
            &A::head_counters,
            &A::query_counters,
            &A::key_counters,
            &A::g,
            &A::log_sum_exp,
            &A::delta,
            &A::log_remainder};
  }

  // Names the inputs of an op that `infer` has accepted.
  static AttentionOperands Unpack(absl::Span<const T> inputs,
                                  const ir::Attrs& attrs) {
    const AttentionOperandSet set = ReadAttentionOperands(attrs);
    AttentionOperands operands;
    size_t next = 0;
    for (size_t i = 0; i < set.size() && next < inputs.size(); ++i) {
      if (set[i]) operands.*Fields()[i] = inputs[next++];
    }
    return operands;
  }

  // The op's inputs. Also sets the attribute "with".
  std::vector<T> Pack(ir::Attrs& attrs) const {
    AttentionOperandSet set = {};
    std::vector<T> inputs;
    for (size_t i = 0; i < set.size(); ++i) {
      const std::optional<T>& operand = this->*Fields()[i];
      set[i] = operand.has_value();
      if (operand.has_value()) inputs.push_back(*operand);
    }
    WriteAttentionOperands(set, attrs);
    return inputs;
  }
};

struct AttentionSizes {
  // From the shapes of q and v, which have four dimensions.
  static AttentionSizes Of(const Shape& q, const Shape& v) {
    return {q[0], q[1], v[1], q[2], v[2], q[3], v[3]};
  }

  // How many query heads share a key head.
  int64_t group() const { return key_heads == 0 ? 1 : heads / key_heads; }

  int64_t batch = 0;        // B
  int64_t queries = 0;      // S
  int64_t keys = 0;         // T
  int64_t heads = 0;        // H
  int64_t key_heads = 0;    // Hkv
  int64_t depth = 0;        // D
  int64_t value_depth = 0;  // Dv
};

// The factors of both ops' signatures. The group is in no tensor, and so left
// out, if it is 1.
enum AttentionFactor : uint8_t {
  kAttentionBatch,
  kAttentionQueries,  // Contiguous where `query_offset` gives the positions.
  kAttentionKeys,
  kAttentionKeyHeads,
  kAttentionDepth,
  kAttentionValueDepth,
  kAttentionGroup,
};

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_ATTENTION_H_
