#include "ops/passes/attention_pattern.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <limits>
#include <map>
#include <numeric>
#include <optional>
#include <ranges>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "framework/base/half.h"
#include "framework/base/shape.h"
#include "framework/base/status_macros.h"
#include "ops/defs/attention.h"
#include "ops/defs/queries.h"
#include "ops/passes/attention_masks.h"
#include "ops/passes/attention_match.h"
#include "ops/passes/builder.h"
#include "ops/passes/definitions.h"

namespace regatta::ops {
namespace {

using Matrices = AttentionMatch::Matrices;

// The sizes before the last two.
Shape Leading(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

Shape Joined(Shape leading, const Shape& matrix) {
  leading.insert(leading.end(), matrix.begin(), matrix.end());
  return leading;
}

// [B,H,S,T]: the first dimension is the batch, and those between are heads.
Shape WithBatchAndHeads(const Shape& shape) {
  const Shape leading = Leading(shape);
  const int64_t batch = leading.empty() ? 1 : leading[0];
  return Joined({batch, NumElements(leading) / batch}, MatrixShape(shape));
}

int64_t ElementsAfter(const Shape& shape, size_t axis) {
  return NumElements(absl::MakeConstSpan(shape).subspan(axis + 1));
}

class AttentionEmitter {
 public:
  AttentionEmitter(ir::Function& function, const std::set<ir::ValueId>& trained)
      : trained_(trained), definitions_(function), builder_(function) {}

  // The result of `product`, which is the match's last op.
  absl::StatusOr<ir::ValueId> Emit(const AttentionMatch& match,
                                   const ir::Op& product) {
    builder_.SetOrigin(product.origin);
    const Shape scores = WithBatchAndHeads(match.scores);
    auto [attrs, operands, kept_queries, may_hide_rows] = MasksOf(match);
    attrs.Set("scale", match.scale);

    const Ints tokens_first = {0, 2, 1, 3};
    ir::ValueId q = Transpose(ToHeads(match.q, match.scores), tokens_first);
    q = Expand(q, 0, scores[0]);
    operands.q = RepeatHeads(q, scores[1]);
    if (kept_queries) {
      operands.q = builder_.Emit(
          "select", {*kept_queries, *operands.q, builder_.ScalarLike(q, 0)});
    }
    const auto shared = [&](const Matrices& x) {
      const ir::ValueId once = WithoutRepeats(ToHeads(x, match.scores));
      return Expand(Transpose(once, tokens_first), 0, scores[0]);
    };
    const ir::ValueId k = shared(match.k);
    const ir::ValueId v = shared(match.v);
    const int64_t key_heads = std::lcm(builder_.Dim(k, 2), builder_.Dim(v, 2));
    operands.k = RepeatHeads(k, key_heads);
    operands.v = RepeatHeads(v, key_heads);
    if (match.dropout) AddDropout(*match.dropout, scores, operands, attrs);

    const std::vector<ir::ValueId> inputs = operands.Pack(attrs);
    const ir::ValueIds results =
        builder_.EmitMany(kAttentionOp, inputs, attrs, 2);
    ir::ValueId out =
        may_hide_rows ? NanWhereNoKey(results[0], results[1]) : results[0];
    // The program's 1 / (1 - rate) was rounded.
    if (std::abs(match.result_scale - 1) > 1e-6) {
      out = builder_.Emit("mul",
                          {out, builder_.ScalarLike(out, match.result_scale)});
    }
    out = Transpose(out, tokens_first);
    REGATTA_RETURN_IF_ERROR(builder_.status());
    return out;
  }

 private:
  ir::ValueId Reshape(ir::ValueId value, Shape shape) {
    return builder_.Emit("reshape", {value}, {{"shape", std::move(shape)}});
  }
  ir::ValueId Broadcast(ir::ValueId value, Shape shape) {
    return builder_.Emit("broadcast", {value}, {{"shape", std::move(shape)}});
  }
  // Looks through a transpose, so that WithoutRepeats meets only one.
  ir::ValueId Transpose(ir::ValueId value, Ints perm) {
    if (const ir::Op* earlier = definitions_.Find(value, "transpose")) {
      for (int64_t& dim : perm) dim = earlier->attrs.IntList("perm")[dim];
      value = earlier->inputs[0];
    }
    return builder_.Emit("transpose", {value}, {{"perm", std::move(perm)}});
  }
  ir::ValueId Expand(ir::ValueId value, size_t axis, int64_t size) {
    if (!builder_.ok()) return value;
    Shape shape = builder_.ShapeOf(value);
    shape[axis] = size;
    return Broadcast(value, shape);
  }

  // The op gives zeros to a query that sees no key, but a softmax gives NaN,
  // and a program may go on to replace that.
  ir::ValueId NanWhereNoKey(ir::ValueId out, ir::ValueId log_sum_exp) {
    using Limits = std::numeric_limits<double>;
    const ir::ValueId none =
        builder_.ScalarLike(log_sum_exp, -Limits::infinity());
    const ir::ValueId is_empty =
        Reshape(builder_.Emit("equal", {log_sum_exp, none}),
                Joined(builder_.ShapeOf(log_sum_exp), {1}));
    const ir::ValueId nan = builder_.ScalarLike(out, Limits::quiet_NaN());
    return builder_.Emit("select", {is_empty, nan, out});
  }

  // [B,S,heads,D], with each of the heads of `x` as often as that takes.
  ir::ValueId RepeatHeads(ir::ValueId x, int64_t heads) {
    const Shape shape = builder_.ShapeOf(x);
    if (!builder_.ok() || shape[2] == heads) return x;
    x = Reshape(x, {shape[0], shape[1], shape[2], 1, shape[3]});
    return Reshape(Expand(x, 3, heads / shape[2]),
                   {shape[0], shape[1], heads, shape[3]});
  }

  // Matrices that are broadcast to the shape `own`, as [B?,h,rows,columns] for
  // the same ones in the shape `scores`. If `may_group`, h may be any divisor
  // of H, and else it is H or 1.
  ir::ValueId Regroup(ir::ValueId value, const Shape& own, const Shape& scores,
                      bool may_group) {
    Shape shape = builder_.ShapeOf(value);
    shape.insert(shape.begin(), own.size() - shape.size(), 1);
    const Shape matrix = MatrixShape(shape);
    Shape leading = Leading(shape);
    if (NumElements(leading) == 1)
      return Reshape(value, Joined({1, 1}, matrix));
    if (own != scores) {
      return Reshape(Broadcast(value, Joined(Leading(own), matrix)),
                     Joined(Leading(WithBatchAndHeads(scores)), matrix));
    }
    size_t end = leading.size();
    while (end > 1 && leading[end - 1] == 1) --end;
    if (end > 1 && !may_group) end = leading.size();
    std::copy(own.begin() + 1, own.begin() + end, leading.begin() + 1);
    shape = Joined(leading, matrix);
    return Reshape(Broadcast(value, shape), WithBatchAndHeads(shape));
  }

  // [B?,h,tokens,depth].
  ir::ValueId ToHeads(const Matrices& x, const Shape& scores) {
    const ir::ValueId heads =
        Regroup(x.value, x.scores, scores, /*may_group=*/true);
    return x.is_transposed ? Transpose(heads, {0, 1, 3, 2}) : heads;
  }

  // [B?,h,T,D] with each head once, if the program repeats them as a a b b.
  ir::ValueId WithoutRepeats(ir::ValueId x) {
    if (!builder_.ok()) return x;
    ir::ValueId repeated = x;
    Ints perm = {0, 1, 2, 3};
    if (const ir::Op* op = definitions_.Find(x, "transpose")) {
      perm = op->attrs.IntList("perm");
      repeated = op->inputs[0];
    }
    Shape shape = builder_.ShapeOf(repeated);
    const size_t axis = perm[1];
    if (const ir::Op* op = definitions_.Find(repeated, "reshape")) {
      repeated = op->inputs[0];
    }
    const ir::Op* broadcast = definitions_.Find(repeated, "broadcast");
    if (broadcast == nullptr) return x;
    const ir::ValueId source = broadcast->inputs[0];
    const Shape to = builder_.ShapeOf(repeated);
    Shape from = builder_.ShapeOf(source);
    from.insert(from.begin(), to.size() - from.size(), 1);
    const size_t copies = std::ranges::mismatch(from, to).in1 - from.begin();
    if (copies == to.size() ||
        ElementsAfter(from, copies) != ElementsAfter(to, copies) ||
        ElementsAfter(to, copies) != ElementsAfter(shape, axis) ||
        shape[axis] % to[copies] != 0) {
      return x;
    }
    shape[axis] /= to[copies];
    return Transpose(Reshape(source, shape), perm);
  }

  // Layers share their masks, which are read once.
  AttentionMasks MasksOf(const AttentionMatch& match) {
    const DataType dtype = WidenedType(builder_.DataTypeOf(match.q.value));
    const auto [entry, is_new] = masks_.try_emplace(
        {match.masks, match.masked_scores, match.scores, dtype});
    if (is_new) {
      std::vector<MaskTerm> terms = match.masks;
      for (size_t i = 0; i < terms.size(); ++i) {
        terms[i].value = Regroup(terms[i].value, match.masked_scores[i],
                                 match.scores, /*may_group=*/false);
      }
      entry->second =
          EmitAttentionMasks(terms, WithBatchAndHeads(match.scores), dtype,
                             trained_, definitions_, builder_);
    }
    return entry->second;
  }

  void AddDropout(const AttentionMatch::Dropout& dropout, const Shape& scores,
                  AttentionOperands<ir::ValueId>& operands, ir::Attrs& attrs) {
    const auto counters = [&](size_t axis) {
      std::vector<int64_t> numbers(scores[axis]);
      for (int64_t i = 0; i < scores[axis]; ++i) {
        numbers[i] = i * ElementsAfter(scores, axis);
      }
      return builder_.IntVector(numbers);
    };
    const ir::ValueIds& positions = dropout.random.inputs;
    operands.batch_counters = counters(0);
    operands.head_counters = counters(1);
    operands.query_counters = positions[positions.size() - 2];
    operands.key_counters = positions.back();
    attrs.Set("dropout", dropout.rate);
    attrs.Set("seed", dropout.random.attrs.Int("seed"));
  }

  const std::set<ir::ValueId>& trained_;
  Definitions definitions_;
  Builder builder_;
  std::map<
      std::tuple<std::vector<MaskTerm>, std::vector<Shape>, Shape, DataType>,
      AttentionMasks>
      masks_;
};

}  // namespace

absl::StatusOr<bool> RecognizeAttention(ir::Function& function,
                                        absl::Span<const ir::ValueId> trained) {
  const std::set<ir::ValueId> sources(trained.begin(), trained.end());
  const std::map<size_t, AttentionMatch> matches =
      MatchAttention(function, sources);
  if (matches.empty()) return false;
  std::vector<ir::Op> ops = std::exchange(function.ops, {});
  AttentionEmitter emitter(function, sources);
  for (size_t index = 0; index < ops.size(); ++index) {
    ir::Op& op = ops[index];
    if (const auto match = matches.find(index); match != matches.end()) {
      REGATTA_ASSIGN_OR_RETURN(const ir::ValueId out,
                               emitter.Emit(match->second, op));
      op.type = "reshape";
      op.inputs = {out};
      op.attrs = {{"shape", function.TypeOf(op.outputs[0]).shape}};
    }
    function.ops.push_back(std::move(op));
  }
  return true;
}

std::vector<ir::Binding> MaskWeights(const ir::Function& function) {
  std::vector<bool> is_in_mask(function.values.size());
  for (const auto& [index, match] : MatchAttention(function, {})) {
    for (const MaskTerm& term : match.masks) is_in_mask[term.value] = true;
  }
  for (const ir::Op& op : std::views::reverse(function.ops)) {
    const OpKind kind = KindOf(op);
    if ((kind == OpKind::kElementwise || kind == OpKind::kCast ||
         kind == OpKind::kAlias || kind == OpKind::kView) &&
        is_in_mask[op.outputs[0]]) {
      for (const ir::ValueId input : op.inputs) is_in_mask[input] = true;
    }
  }
  std::vector<ir::Binding> weights = function.parameters;
  std::erase_if(weights, [&](const ir::Binding& weight) {
    const Shape matrix = MatrixShape(function.TypeOf(weight.value).shape);
    return !is_in_mask[weight.value] || matrix[0] != matrix[1] || matrix[0] < 2;
  });
  return weights;
}

}  // namespace regatta::ops
