// Paddle's fused kernels for attention, which it has only for accelerators.

#include "ops/import/attention_ops.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/base/data_type.h"
#include "framework/base/half.h"
#include "framework/base/shape.h"
#include "ir/core/attrs.h"
#include "ops/defs/attention.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/random_ops.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {
namespace {

using Operands = AttentionOperands<Value>;

// Of [batch, sequence, heads, width].
Operands ReadHeads(PaddleOp& op) {
  const Value q = op.Input("q");
  const Value k = op.Input("k");
  return {.q = q, .k = k, .v = op.Input("v")};
}

// `qkv` is [batch, sequence, group + 2, key heads, width].
Operands Unpack(PaddleOp& op, Value qkv) {
  op.RequireRank(qkv, 5, 5);
  const int64_t group = qkv.dim(2) - 2;
  if (!op.Require(group > 0, "'qkv' must hold queries, keys and values")) {
    return {.q = qkv, .k = qkv, .v = qkv};
  }
  const Value q = MergeAxes(Slice(qkv, 2, 0, group), 2, 4);
  const Value k = Pick(qkv, 2, group);
  return {.q = q, .k = k, .v = Pick(qkv, 2, group + 1)};
}

// For each token, how many sequences have ended before it.
Value Documents(Value starts, int64_t tokens) {
  const Value ends = Slice(starts, 0, 1, starts.dim(0) - 1);
  const Value places = Cast(Iota(starts.builder(), tokens), starts.dtype());
  const Value has_ended = LessEqual(Unsqueeze(ends, 1), places);
  return Sum(Cast(has_ended, DataType::kInt32), {0});
}

// The one row holds sequences, whose starts the op may be given.
void ReadSequences(PaddleOp& op, Operands& operands) {
  op.Ignore({"max_seqlen_q", "max_seqlen_k"});  // They size Paddle's launch.
  if (!op.IsTensor("cu_seqlens_q")) return;
  const Value of_queries = op.Input("cu_seqlens_q");
  const Value of_keys = op.Input("cu_seqlens_k");
  op.Require(of_queries.rank() == 1 && of_queries.num_elements() > 0 &&
                 of_keys.type() == of_queries.type() && operands.q->dim(0) == 1,
             "'cu_seqlens_q' and 'cu_seqlens_k' must be like vectors, for one "
             "row of tokens");
  op.Require(!op.Bool("causal") || of_queries.id() == of_keys.id(),
             "with 'causal', 'cu_seqlens_q' and 'cu_seqlens_k' must be the "
             "same tensor");
  if (!op.ok()) return;
  operands.query_documents = Documents(of_queries, operands.q->dim(1));
  operands.key_documents = Documents(of_keys, operands.k->dim(1));
}

// Without a `scale`, it is one over the root of the width.
Value Attend(PaddleOp& op, Operands operands,
             std::optional<double> scale = std::nullopt) {
  const Value q = *operands.q;
  op.Ignore({"return_softmax"});
  for (size_t output = 1; output < 4; ++output) {
    op.Require(!op.Needs(output), "only its first result is supported");
  }
  const bool is_causal = op.Bool("causal");
  op.Require(!is_causal || q.dim(1) == operands.k->dim(1),
             "'causal' needs as many queries as keys: otherwise Paddle's "
             "kernels differ on which corner the mask starts from");
  if (const std::optional<Value> mask = op.OptionalInput("attn_mask")) {
    if (!op.RequireRank(*mask, 4, kMaxRank)) return q;
    operands.bias = StopGradient(MergeAxes(*mask, 0, mask->rank() - 3));
  }
  ir::Attrs attrs = {{"scale", scale.value_or(1 / std::sqrt(q.dim(-1)))}};
  if (is_causal) attrs.Set("causal", true);
  op.Ignore({"rng_name"});
  const double rate = op.Float("dropout");
  if (op.IsTensor("fixed_seed_offset") && rate != 0 && !op.IsTest()) {
    op.Refuse("fixed_seed_offset");
  }
  return EmitAttention(op, operands, std::move(attrs), rate);
}

void LowerFlashAttention(PaddleOp& op) { op.Set(Attend(op, ReadHeads(op))); }

void LowerPackedFlashAttention(PaddleOp& op) {
  op.Set(Attend(op, Unpack(op, op.Input("qkv"))));
}

void LowerUnpaddedFlashAttention(PaddleOp& op) {
  Operands operands = ReadHeads(op);
  for (auto* x : {&operands.q, &operands.k, &operands.v}) {
    *x = Unsqueeze(**x, 0);
  }
  // Its mask is by place in a sequence, and not in the row.
  if (op.IsTensor("attn_mask")) op.Refuse("attn_mask");
  ReadSequences(op, operands);
  op.Set(Squeeze(Attend(op, operands, op.Float("scale")), 0));
}

void LowerMemoryEfficientAttention(PaddleOp& op) {
  Operands operands = ReadHeads(op);
  ReadSequences(op, operands);
  if (const std::optional<Value> bias = op.OptionalInput("bias")) {
    if (operands.query_documents) op.Refuse("bias");
    if (!op.Require(bias->rank() == 2 || bias->rank() == 4,
                    "'bias' must have 2 or 4 dimensions")) {
      return;
    }
    operands.bias = ReplaceAxes(*bias, 0, 0, Ints(4 - bias->rank(), 1));
  }
  const double scale = op.Float("scale", -1);
  op.Set(Attend(op, operands, scale < 0 ? std::nullopt : std::optional(scale)));
}

// For each key, the indices give the queries that do not see it:
//   causal, 1 index:   [a, end)
//   causal, 2:         [a, b)
//   otherwise, 2:      [a, end) and [0, b)
//   otherwise, 4:      [a, b) and [c, d)
void LowerFlashMask(PaddleOp& op) {
  Operands operands = ReadHeads(op);
  const Value indices = op.Input("startend_row_indices");
  const int64_t count = indices.dim(3);
  const int64_t fewest = op.Bool("causal") ? 1 : 2;
  if (!op.Require(count == fewest || count == 2 * fewest,
                  absl::StrCat("'startend_row_indices' must have ", fewest,
                               " or ", 2 * fewest, " indices for each key"))) {
    return;
  }
  operands.hidden_rows = indices;
  if (count == fewest) {
    const Value start = Slice(indices, 3, 0, 1);
    const auto all = [&](double row) {
      return Broadcast(start.Like(row), start.shape());
    };
    Values bounds = {start, all(operands.q->dim(1))};
    if (count == 2) {
      bounds.push_back(all(0));
      bounds.push_back(Slice(indices, 3, 1, 1));
    }
    operands.hidden_rows = Concat(bounds, 3);
  }
  std::optional<double> scale;
  if (op.Has("softmax_scale")) scale = op.Float("softmax_scale");
  op.Set(Attend(op, operands, scale));
}

void LowerCausalSoftmax(PaddleOp& op) {
  const Value x = op.Input("x");
  const Value rows = Unsqueeze(Iota(op.builder(), x.dim(-2)), 1);
  const Value shown = LessEqual(Iota(op.builder(), x.dim(-1)), rows);
  op.Set(Emit("softmax",
              {Where(shown, x, -std::numeric_limits<double>::infinity())},
              {{"axis", x.rank() - 1}}));
}

// The sines and cosines of each token's angles, as [batch?, length, width].
Values ReadAngles(PaddleOp& op, int64_t length, int64_t width, DataType dtype) {
  const std::optional<Value> ids = op.OptionalInput("position_ids");
  const double base = op.Float("rotary_emb_base", 10000);
  const Value positions = ids ? *ids : Unsqueeze(Iota(op.builder(), length), 0);
  op.RequireRank(positions, 2, 2);
  const bool has_sines = op.IsTensor("sin");
  if (!op.IsTensor("cos") || !has_sines) {
    const Value speeds = FloatTable(op.builder(), dtype, width, [&](int64_t i) {
      return std::pow(base, -static_cast<double>(i - i % 2) / width);
    });
    const Value angles = Unsqueeze(Cast(positions, dtype), 2) * speeds;
    return {Unary("sin", angles), Unary("cos", angles)};
  }
  Values tables;
  for (const std::string_view name : {"sin", "cos"}) {
    Value table = StopGradient(op.Input(name));
    const int64_t rows = table.dim(table.rank() == 4 ? 1 : 0);
    op.Require(table.dim(-1) == width && table.num_elements() == rows * width &&
                   (ids || rows >= length),
               absl::StrCat("'", name, "' must have one row of ", width,
                            " numbers for each position"));
    table = Cast(Reshape(table, {rows, width}), dtype);
    tables.push_back(ids ? Gather(table, *ids, 0)
                         : Unsqueeze(Slice(table, 0, 0, length), 0));
  }
  return tables;
}

// Each pair (a, b) becomes (-b, a). Pairs are neighbours, or else half a width
// apart.
Value QuarterTurn(Value x, bool pairs_neighbours) {
  const int64_t half = x.dim(3) / 2;
  const Value pairs = pairs_neighbours ? SplitAxis(x, 3, {half, 2}) : x;
  const int64_t axis = pairs.rank() - 1;
  const int64_t size = pairs.dim(-1) / 2;
  const Value second = -Slice(pairs, axis, size, size);
  return Reshape(Concat({second, Slice(pairs, axis, 0, size)}, axis),
                 x.shape());
}

void LowerRotaryEmbedding(PaddleOp& op) {
  const Value q = op.Input("q");
  const bool is_time_major = op.Bool("time_major");
  const bool pairs_neighbours = op.Bool("use_neox_rotary_style", true);
  op.RequireRank(q, 4, 4);
  if (!op.Require(q.dim(3) % 2 == 0, "the heads' width must be even")) return;
  const DataType dtype = WidenedType(q.dtype());
  Values tables = ReadAngles(op, q.dim(is_time_major ? 0 : 1), q.dim(3), dtype);
  for (Value& table : tables) {
    table = Unsqueeze(is_time_major ? MoveAxis(table, 0, 1) : table, 2);
  }
  size_t output = 0;
  for (const std::string_view name : {"q", "k", "v"}) {
    const std::optional<Value> x = op.OptionalInput(name);
    if (x && op.RequireRank(*x, 4, 4)) {
      const Value wide = Cast(*x, dtype);
      const Value along = wide * tables[1];
      const Value across = QuarterTurn(wide, pairs_neighbours) * tables[0];
      op.Set(Cast(along + across, x->dtype()), output);
    }
    ++output;
  }
}

}  // namespace

Value EmitAttention(PaddleOp& op, Operands operands, ir::Attrs attrs,
                    double dropout_rate) {
  const Value q = *operands.q;
  if (!op.IsTest() && dropout_rate != 0) {
    const auto [counters, seed] =
        FreshCounters(op, {q.dim(0), q.dim(2), q.dim(1), operands.k->dim(1)});
    if (!op.ok()) return q;
    operands.batch_counters = counters[0];
    operands.head_counters = counters[1];
    operands.query_counters = counters[2];
    operands.key_counters = counters[3];
    attrs.Set("dropout", dropout_rate);
    attrs.Set("seed", seed);
  }
  const Values inputs = operands.Pack(attrs);
  return EmitMany(kAttentionOp, inputs, attrs, 2)[0];
}

std::vector<Lowering> AttentionLowerings() {
  return {
      {"flash_attn(q k v fixed_seed_offset attn_mask)",
       "flash_attn -> out softmax softmax_lse seed_offset",
       LowerFlashAttention},
      {"flash_attn_qkvpacked(qkv fixed_seed_offset attn_mask)",
       "flash_attn_qkvpacked -> out softmax softmax_lse seed_offset",
       LowerPackedFlashAttention},
      {"flash_attn_unpadded(q k v cu_seqlens_q cu_seqlens_k fixed_seed_offset "
       "attn_mask max_seqlen_q max_seqlen_k)",
       "flash_attn_unpadded -> out softmax softmax_lse seed_offset",
       LowerUnpaddedFlashAttention},
      {"flashmask_attention(q k v startend_row_indices fixed_seed_offset)",
       "flashmask_attention -> out softmax softmax_lse seed_offset",
       LowerFlashMask},
      {"flashmask_attention_v2(q k v startend_row_indices block_mask "
       "causal=is_causal)",
       "flashmask_attention_v2(causal=is_causal) -> out softmax_lse",
       LowerFlashMask},
      {"memory_efficient_attention(q k v bias cu_seqlens_q cu_seqlens_k "
       "causal_diagonal seqlen_k max_seqlen_q max_seqlen_k dropout=dropout_p)",
       "memory_efficient_attention(q=query k=key v=value dropout=dropout_p) -> "
       "output logsumexp seed_and_offset",
       LowerMemoryEfficientAttention},
      {"fused_softmax_mask_upper_triangle(x)",
       "fused_softmax_mask_upper_triangle", LowerCausalSoftmax},
      {"fused_rotary_position_embedding(q k v sin cos position_ids)",
       "fused_rotary_position_embedding -> out_q out_k out_v",
       LowerRotaryEmbedding},
  };
}

}  // namespace regatta::ops::lowering
