#include "ops/passes/recognize_logits.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "framework/base/half.h"
#include "framework/base/shape.h"
#include "ir/core/module.h"
#include "ops/defs/logits.h"

namespace regatta::ops {
namespace {

using Id = ir::ValueId;

// sum(exp(logits - top)) and logits[labels], as import writes a cross-entropy.
struct LogitsMatch {
  const ir::Op* max = nullptr;
  const ir::Op* sum = nullptr;
  const ir::Op* pick = nullptr;
  const ir::Op* product = nullptr;
  Id bias = ir::kNoValue;
  std::vector<const ir::Op*> row_ops;  // From the logits back to the product.
};

class LogitsFinder {
 public:
  explicit LogitsFinder(const ir::Function& function)
      : function_(function),
        producers_(function.Producers()),
        uses_(function.UseCounts()) {
    for (const ir::Op& op : function.ops) {
      if (op.type == "gather_elements") picks_[op.inputs[0]] = &op;
    }
  }

  std::optional<LogitsMatch> Match(const ir::Op& sum, bool trains) const {
    if (sum.type != "reduce_sum" || !ReducesClasses(sum)) return std::nullopt;
    const ir::Op* exp = Producer(sum.inputs[0], "exp");
    if (exp == nullptr || uses_[sum.inputs[0]] != 1) return std::nullopt;
    const ir::Op* sub = Producer(exp->inputs[0], "sub");
    if (sub == nullptr || uses_[exp->inputs[0]] != 1) return std::nullopt;
    const Id logits = sub->inputs[0];
    const ir::Op* stop = Producer(sub->inputs[1], ir::kStopGradientOp);
    const ir::Op* max =
        Producer(stop ? stop->inputs[0] : sub->inputs[1], "reduce_max");
    const auto pick = picks_.find(logits);
    if (max == nullptr || max->inputs[0] != logits || !ReducesClasses(*max) ||
        (trains && (stop == nullptr || uses_[max->outputs[0]] != 1)) ||
        uses_[logits] != 3 || pick == picks_.end() ||
        !PicksLabels(*pick->second)) {
      return std::nullopt;
    }
    LogitsMatch match{.max = max, .sum = &sum, .pick = pick->second};
    if (!FindLayer(logits, match)) return std::nullopt;
    return match;
  }

 private:
  const TensorType& TypeOf(Id value) const { return function_.TypeOf(value); }

  const ir::Op* Producer(Id value, std::string_view type) const {
    const int index = producers_[value];
    return index >= 0 && function_.ops[index].type == type
               ? &function_.ops[index]
               : nullptr;
  }

  bool ReducesClasses(const ir::Op& op) const {
    const int64_t rank = TypeOf(op.inputs[0]).rank();
    return rank >= 2 && op.attrs.Bool("keep_dims") &&
           op.attrs.IntList("axes") == Ints{rank - 1};
  }

  bool PicksLabels(const ir::Op& pick) const {
    const TensorType& labels = TypeOf(pick.inputs[1]);
    return pick.attrs.Int("axis") == labels.rank() - 1 &&
           labels.shape.back() == 1 && !pick.attrs.Bool("from_end");
  }

  bool MovesOnlyRows(const ir::Op& op) const {
    if (op.type != "reshape" && op.type != "slice") return false;
    const Shape& from = TypeOf(op.inputs[0]).shape;
    const Shape& to = TypeOf(op.outputs[0]).shape;
    return from.size() >= 2 && from.back() == to.back() &&
           (op.type == "reshape" || op.attrs.IntList("steps").back() == 1);
  }

  bool AddsBias(const ir::Op& op) const {
    if (op.type != "add") return false;
    const TensorType& logits = TypeOf(op.outputs[0]);
    return TypeOf(op.inputs[0]) == logits &&
           TypeOf(op.inputs[1]).shape == Shape{logits.shape.back()};
  }

  bool FindLayer(Id logits, LogitsMatch& match) const {
    const TensorType& type = TypeOf(logits);
    if (type.shape.back() < kLeastClassesToRecognize || IsHalf(type.dtype) ||
        type.num_elements() == 0) {
      return false;
    }
    for (Id value = logits; producers_[value] >= 0;) {
      const ir::Op& op = function_.ops[producers_[value]];
      if (op.type == "matmul") {
        match.product = &op;
        return IsFloat(type.dtype) && !op.attrs.Bool("transpose_a") &&
               TypeOf(op.inputs[1]).rank() == 2;
      }
      if (MovesOnlyRows(op)) {
        match.row_ops.push_back(&op);
      } else if (match.bias == ir::kNoValue && AddsBias(op)) {
        match.bias = op.inputs[1];
      } else if (op.type != "cast" || !IsHalf(TypeOf(op.inputs[0]).dtype) ||
                 TypeOf(value).dtype != DataType::kFloat32) {
        return false;
      }
      value = op.inputs[0];
      if (uses_[value] != 1) return false;
    }
    return false;
  }

  const ir::Function& function_;
  const std::vector<int> producers_;
  const std::vector<int> uses_;
  absl::flat_hash_map<Id, const ir::Op*> picks_;
};

// The ops that define the match's three results anew.
std::vector<ir::Op> Replacement(const LogitsMatch& match,
                                ir::Function& function) {
  std::vector<ir::Op> ops;
  Id x = match.product->inputs[0];
  for (const ir::Op* row_op : std::views::reverse(match.row_ops)) {
    TensorType type{function.TypeOf(x).dtype,
                    function.TypeOf(row_op->outputs[0]).shape};
    type.shape.back() = function.TypeOf(x).shape.back();
    ir::Op& op = ops.emplace_back(*row_op);
    op.attrs.Set(op.type == "slice" ? "sizes" : "shape", type.shape);
    op.inputs = {x};
    op.outputs = {x = function.AddValue(std::move(type))};
  }
  ir::Op max{
      .type = std::string(kLogitsMaxOp),
      .inputs = {x, match.product->inputs[1], match.pick->inputs[1]},
      .outputs = match.max->outputs,
      .attrs = {{"transpose_b", match.product->attrs.Bool("transpose_b")}},
      .origin = match.product->origin};
  const Id top = function.AddValue(function.TypeOf(max.outputs[0]));
  ir::Op sum = max;
  sum.type = kLogitsSumExpOp;
  sum.origin = match.sum->origin;
  sum.inputs.push_back(top);
  sum.outputs = {match.sum->outputs[0], match.pick->outputs[0]};
  if (match.bias != ir::kNoValue) {
    max.inputs.push_back(match.bias);
    sum.inputs.push_back(match.bias);
  }
  ops.push_back(std::move(max));
  ops.push_back({.type = std::string(ir::kStopGradientOp),
                 .inputs = match.max->outputs,
                 .outputs = {top},
                 .origin = sum.origin});
  ops.push_back(std::move(sum));
  return ops;
}

// Keeps the order, but for the ops that must wait for their operands.
void DelayUntilReady(ir::Function& function) {
  std::vector<bool> is_missing(function.values.size());
  for (const ir::Op& op : function.ops) {
    for (const Id output : op.outputs) is_missing[output] = true;
  }
  std::vector<ir::Op> ops = std::exchange(function.ops, {});
  absl::flat_hash_map<Id, std::vector<ir::Op*>> waiting;
  for (ir::Op& next : ops) {
    std::vector<ir::Op*> pending = {&next};
    for (size_t i = 0; i < pending.size(); ++i) {
      ir::Op& op = *pending[i];
      const auto missing = std::ranges::find_if(
          op.inputs, [&](Id input) -> bool { return is_missing[input]; });
      if (missing != op.inputs.end()) {
        waiting[*missing].push_back(&op);
        continue;
      }
      for (const Id output : op.outputs) {
        is_missing[output] = false;
        if (const auto freed = waiting.extract(output)) {
          pending.insert(pending.end(), freed.mapped().begin(),
                         freed.mapped().end());
        }
      }
      function.ops.push_back(std::move(op));
    }
  }
}

}  // namespace

absl::StatusOr<bool> RecognizeLogits(ir::Function& function,
                                     absl::Span<const ir::ValueId> trained) {
  const LogitsFinder finder(function);
  absl::flat_hash_map<const ir::Op*, std::vector<ir::Op>> replacements;
  for (const ir::Op& op : function.ops) {
    const std::optional<LogitsMatch> match = finder.Match(op, !trained.empty());
    if (!match) continue;
    replacements[match->max] = Replacement(*match, function);
    replacements[match->sum];
    replacements[match->pick];
  }
  if (replacements.empty()) return false;
  std::vector<ir::Op> ops;
  for (ir::Op& op : function.ops) {
    if (const auto found = replacements.find(&op);
        found != replacements.end()) {
      std::ranges::move(found->second, std::back_inserter(ops));
    } else {
      ops.push_back(std::move(op));
    }
  }
  function.ops = std::move(ops);
  // The labels may have been computed after the maximum.
  DelayUntilReady(function);
  return true;
}

}  // namespace regatta::ops
