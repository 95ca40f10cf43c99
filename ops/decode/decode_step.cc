#include "ops/decode/decode_step.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <numeric>
#include <optional>
#include <ranges>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/base/selection.h"
#include "framework/base/status_macros.h"
#include "ops/decode/token_axes.h"
#include "ops/defs/attention.h"
#include "ops/defs/cache.h"
#include "ops/defs/queries.h"
#include "ops/defs/registry.h"
#include "ops/passes/builder.h"
#include "ops/passes/simplify.h"

// A value that depends on the tokens is *followed*: the step has it only for
// its own tokens. Any other is *fixed*, and keeps its id and its shape. Where
// the two meet, the fixed one is picked at the step's positions.

namespace regatta::ops {
namespace {

using ir::ValueId;

constexpr char kMixes[] =
    "it mixes positions or rows, and is not recognised as causal attention";
constexpr char kSeesLater[] =
    "its attention is not always causal: a query whose earlier keys are all "
    "masked sees later ones";

bool IsAttention(const ir::Op& op) { return op.type == kAttentionOp; }

// For each op, whether an attention waits for it. Of the others, the step needs
// only the last token.
std::vector<bool> FindOpsBeforeAttention(const ir::Function& function) {
  std::vector<bool> is_awaited(function.values.size());
  std::vector<bool> found(function.ops.size());
  for (size_t index = found.size(); index-- > 0;) {
    const ir::Op& op = function.ops[index];
    found[index] =
        IsAttention(op) ||
        std::ranges::any_of(op.outputs, [&](auto v) { return is_awaited[v]; });
    if (!found[index]) continue;
    for (const ValueId input : op.inputs) is_awaited[input] = true;
  }
  return found;
}

class StepWriter {
 public:
  StepWriter(const ir::Function& forward, int64_t count)
      : forward_(forward),
        whole_{forward.TypeOf(forward.inputs[0].value).shape[0],
               forward.TypeOf(forward.inputs[0].value).shape[1]},
        count_(count),
        followed_(forward.values.size()) {
    step_.values = forward.values;
    step_.parameters = forward.parameters;
    step_.outputs = forward.outputs;
  }

  absl::StatusOr<ir::Module> Write() && {
    AddInputs();
    const std::vector<bool> is_awaited = FindOpsBeforeAttention(forward_);
    for (size_t index = 0; index < is_awaited.size(); ++index) {
      const ir::Op& op = forward_.ops[index];
      builder_.SetOrigin(op.origin);
      const bool is_fixed = std::ranges::none_of(
          op.inputs, [&](ValueId v) { return followed_[v].has_value(); });
      if (is_fixed) {
        AddFixed(op);
      } else if (IsAttention(op)) {
        AddAttention(op);
      } else {
        AddFollowed(op, is_awaited[index] ? Tokens::kAll : LastToken());
      }
      REGATTA_RETURN_IF_ERROR(builder_.status());
    }
    AddResult();
    REGATTA_RETURN_IF_ERROR(builder_.status());
    for (const auto& [name, value] : forward_.activations) {
      const std::optional<Followed>& known = followed_[value];
      step_.activations.push_back({name, known ? known->value : value});
    }
    REGATTA_RETURN_IF_ERROR(Simplify(step_));
    return ir::Module{std::move(step_)};
  }

 private:
  enum class Tokens : uint8_t { kAll, kLast };

  struct Followed {
    TokenAxes axes;  // In the forward pass's shape.
    ValueId value = ir::kNoValue;
    Tokens tokens = Tokens::kAll;
  };

  Tokens LastToken() const {
    return count_ == 1 ? Tokens::kAll : Tokens::kLast;
  }
  TokenCounts CountsOf(Tokens tokens) const {
    return {whole_.rows, tokens == Tokens::kAll ? count_ : 1};
  }

  // Where the positions are dimension `dim`, and the rows dimension 0.
  TokenAxes AxesAlong(int dim) const {
    TokenAxes axes{.positions = SubAxis{dim}};
    if (whole_.rows > 1) axes.rows = SubAxis{0};
    return axes;
  }

  ValueId Reshape(ValueId value, const Shape& shape) {
    return builder_.Emit("reshape", {value}, {{"shape", shape}});
  }
  ValueId Cast(ValueId value, DataType dtype) {
    return builder_.Emit("cast", {value}, {{"dtype", dtype}});
  }

  void AddInputs() {
    const auto add = [&](std::string_view name, DataType dtype, int64_t count) {
      const ValueId value = step_.AddValue({dtype, {whole_.rows, count}});
      step_.inputs.push_back({std::string(name), value});
      return value;
    };
    const auto& [name, tokens] = forward_.inputs[0];
    followed_[tokens] = {AxesAlong(1),
                         add(name, forward_.TypeOf(tokens).dtype, count_)};
    positions_ = add(kPositionsInput, DataType::kInt64, count_);
    last_ = add(kLastInput, DataType::kInt64, 1);
  }

  void AddResult() {
    const ValueId logits = forward_.outputs[0].value;
    const std::optional<Followed>& known = followed_[logits];
    if (!known || known->axes != AxesAlong(1)) {
      builder_.SetOrigin(nullptr);
      builder_.Fail(absl::StrCat("output '", forward_.outputs[0].name,
                                 "' does not have logits for each token"));
      return;
    }
    const ValueId result = Read(logits, *known, LastToken());
    step_.outputs[0].value = Cast(result, DataType::kFloat32);
  }

  void AddFixed(const ir::Op& op) {
    for (const ValueId output : op.outputs) fixed_ops_[output] = op;
    step_.ops.push_back(op);
    // The run would fail only once it came to the end of a table of positions.
    if (KindOf(op) != OpKind::kGather || !builder_.IsKnown(op.inputs[1]))
      return;
    const int64_t count = builder_.TypeOf(op.inputs[1]).num_elements();
    if (count == 0 || count > whole_.rows * whole_.positions) return;
    const Tensor indices = builder_.DemandConstant(op.inputs[1], "its indices");
    if (!builder_.ok()) return;
    const int64_t size = builder_.Dim(op.inputs[0], op.attrs.Int("axis"));
    if (std::ranges::max(indices.ToInts()) < size) return;
    builder_.Fail(absl::StrCat("its table has ", size, " rows, too few for ",
                               whole_.positions, " positions"));
  }

  // Unlike the builder, it folds nothing, so that Pick can look through it.
  ValueId BroadcastFixed(ValueId value, const Shape& shape) {
    if (builder_.ShapeOf(value) == shape) return value;
    const ValueId result =
        step_.AddOp({"broadcast", {value}, {}, {{"shape", shape}}},
                    {{builder_.DataTypeOf(value), shape}})[0];
    fixed_ops_[result] = step_.ops.back();
    return result;
  }

  std::optional<Signature> SignatureOf(const ir::Op& op) const {
    const OpDef* def = FindOp(op.type);
    if (def == nullptr || def->is_random || !def->signature)
      return std::nullopt;
    return def->signature(
        {step_.TypesOf(op.inputs), step_.TypesOf(op.outputs), op.attrs});
  }

  // `op` on `operands`, which have other counts along `factors`. To the op,
  // that is one more way to be split.
  ir::ValueIds EmitResized(const ir::Op& op, const Signature& signature,
                           const TokenAxes& factors, TokenCounts counts,
                           const ir::ValueIds& operands) {
    const std::vector<TensorType> inputs = step_.TypesOf(op.inputs);
    const std::vector<TensorType> outputs = step_.TypesOf(op.outputs);
    std::vector<TensorType> results = outputs;
    for (size_t i = 0; i < results.size(); ++i) {
      const TokenAxes axes =
          FromFactors(signature, signature.results[i], factors);
      results[i].shape = Resized(results[i].shape, axes, whole_, counts);
    }
    ir::Attrs attrs = op.attrs;
    const OpDef& def = *FindOp(op.type);
    if (def.localize && builder_.ok()) {
      Shape sizes;
      for (const Factor& factor : signature.factors) {
        sizes.push_back(factor.size);
      }
      const auto zeros = [](Types types) {
        std::vector<Ints> offsets;
        for (const TensorType& type : types) offsets.emplace_back(type.rank());
        return offsets;
      };
      def.localize({inputs, outputs, op.attrs},
                   {step_.TypesOf(operands), results,
                    Resized(sizes, factors, whole_, counts), zeros(inputs),
                    zeros(outputs)},
                   attrs);
    }
    ir::ValueIds values = builder_.EmitMany(op.type, operands, std::move(attrs),
                                            static_cast<int>(results.size()));
    if (step_.TypesOf(values) != results) builder_.Fail(kMixes);
    return values;
  }

  // The factors along which all of the op's followed operands have the tokens.
  std::optional<TokenAxes> FactorsOf(const ir::Op& op,
                                     const Signature& signature) const {
    std::optional<TokenAxes> common;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const std::optional<Followed>& known = followed_[op.inputs[i]];
      if (!known) continue;
      const std::optional<TokenAxes> factors =
          ToFactors(signature, signature.operands[i], known->axes, whole_);
      if (!factors || (common && common != factors)) return std::nullopt;
      common = factors;
    }
    return common;
  }

  void AddFollowed(const ir::Op& op, Tokens tokens) {
    const std::optional<Signature> signature = SignatureOf(op);
    const std::optional<TokenAxes> factors =
        signature ? FactorsOf(op, *signature) : std::nullopt;
    if (!signature || !factors) {
      builder_.Fail(
          signature ? kMixes : "it may mix positions, since it has no factors");
      return;
    }
    std::vector<TokenAxes> results;
    for (const TensorFactors& result : signature->results) {
      results.push_back(FromFactors(*signature, result, *factors));
      if (results.back().positions &&
          results.back().rows.has_value() == factors->rows.has_value()) {
        continue;
      }
      builder_.Fail(kMixes);
      return;
    }
    ir::ValueIds operands;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const ValueId input = op.inputs[i];
      const TokenAxes axes =
          FromFactors(*signature, signature->operands[i], *factors);
      if (const std::optional<Followed>& known = followed_[input]) {
        operands.push_back(Read(input, *known, tokens));
      } else if (!axes.positions) {
        operands.push_back(input);
      } else if (axes.rows.has_value() == factors->rows.has_value()) {
        operands.push_back(Pick(input, axes, tokens));
      } else {
        operands.push_back(PickForEachRow(op, input, results[0], tokens));
      }
    }
    const ir::ValueIds values =
        EmitResized(op, *signature, *factors, CountsOf(tokens), operands);
    for (size_t i = 0; i < values.size(); ++i) {
      followed_[op.outputs[i]] = {results[i], values[i], tokens};
    }
  }

  // The step's part of a followed value.
  ValueId Read(ValueId value, const Followed& known, Tokens tokens) {
    if (known.tokens == tokens) return known.value;
    const Shape& whole = forward_.TypeOf(value).shape;
    CutShape cut = CutAtTokens(whole, known.axes, whole_);
    cut.shape[cut.positions] = count_;
    const ValueId all = Reshape(known.value, cut.shape);
    cut.shape[cut.positions] = 1;
    Shape column(cut.shape.size(), 1);
    if (cut.rows >= 0) column[cut.rows] = whole_.rows;
    const ValueId indices = builder_.Emit("broadcast", {Reshape(last_, column)},
                                          {{"shape", cut.shape}});
    return Reshape(builder_.Emit("gather_elements", {all, indices},
                                 {{"axis", cut.positions}}),
                   Resized(whole, known.axes, whole_, CountsOf(tokens)));
  }

  // For an operand that all rows share. They now have positions of their own,
  // so it must get a dimension for them, as only broadcasting allows.
  ValueId PickForEachRow(const ir::Op& op, ValueId value,
                         const TokenAxes& result, Tokens tokens) {
    if (KindOf(op) != OpKind::kElementwise || !result.rows) {
      return builder_.Fail(
          "its operand depends on the position, and is the same for all rows; "
          "generate with a batch of 1");
    }
    const Shape& full = builder_.ShapeOf(op.outputs[0]);
    Shape shape = builder_.ShapeOf(value);
    shape.insert(shape.begin(), full.size() - shape.size(), 1);
    shape[result.rows->index] = full[result.rows->index];
    return Pick(BroadcastFixed(value, shape), result, tokens);
  }

  // A fixed value at the step's positions, shaped as a followed one would be.
  ValueId Pick(ValueId value, const TokenAxes& axes, Tokens tokens) {
    const ValueId flat = PickFlat(value, axes, tokens);
    if (!axes.rows) return flat;
    const Shape& whole = builder_.ShapeOf(value);
    const TokenCounts counts = CountsOf(tokens);
    CutShape cut = CutAtTokens(whole, axes, whole_);
    cut.shape[cut.positions] = counts.positions;
    // Dimension i of `flat` is the result's order[i].
    Ints order(cut.shape.size());
    std::iota(order.begin(), order.end(), 0);
    order.erase(order.begin() + cut.rows);
    order.insert(std::ranges::find(order, cut.positions), cut.rows);
    Shape shape;
    Ints perm(order.size());
    for (const int64_t dim : order) {
      perm[dim] = std::ssize(shape);
      shape.push_back(cut.shape[dim]);
    }
    return Reshape(
        builder_.Emit("transpose", {Reshape(flat, shape)}, {{"perm", perm}}),
        Resized(whole, axes, whole_, counts));
  }

  // The same as one row that has all of the step's tokens. It is computed for
  // only those, as far back as the ops allow, so no table of positions is kept.
  // Without `axes.positions`, it is the row that all rows equal.
  ValueId PickFlat(ValueId value, const TokenAxes& axes, Tokens tokens) {
    const std::tuple key(value, axes, tokens);
    if (const auto found = picked_.find(key); found != picked_.end()) {
      return found->second;
    }
    const std::optional<ValueId> computed = Recompute(value, axes, tokens);
    return picked_[key] = computed ? *computed : Gather(value, axes, tokens);
  }

  TokenCounts FlatCountsOf(Tokens tokens) const {
    return {1, whole_.rows * CountsOf(tokens).positions};
  }

  std::optional<ValueId> Recompute(ValueId value, const TokenAxes& axes,
                                   Tokens tokens) {
    const auto producer = fixed_ops_.find(value);
    if (producer == fixed_ops_.end()) return std::nullopt;
    const ir::Op& op = producer->second;
    const std::optional<Signature> signature = SignatureOf(op);
    if (!signature) return std::nullopt;
    const auto result =
        std::ranges::find(op.outputs, value) - op.outputs.begin();
    const std::optional<TokenAxes> factors =
        ToFactors(*signature, signature->results[result], axes, whole_);
    if (!factors) return std::nullopt;
    ir::ValueIds operands = op.inputs;
    for (size_t i = 0; i < operands.size(); ++i) {
      const TokenAxes part =
          FromFactors(*signature, signature->operands[i], *factors);
      if (part.rows || part.positions) {
        operands[i] = PickFlat(operands[i], part, tokens);
      }
    }
    return EmitResized(op, *signature, *factors, FlatCountsOf(tokens),
                       operands)[result];
  }

  ValueId Gather(ValueId value, const TokenAxes& axes, Tokens tokens) {
    const Shape& whole = builder_.ShapeOf(value);
    const CutShape cut = CutAtTokens(whole, axes, whole_);
    const TokenCounts counts = FlatCountsOf(tokens);
    const Shape resized = Resized(whole, axes, whole_, counts);
    if (!axes.positions) return Reshape(CommonRow(value, cut), resized);
    Shape row = cut.shape;
    if (axes.rows) row[cut.rows] = 1;
    const ValueId table = Reshape(
        axes.rows ? PickFlat(value, {.rows = axes.rows}, tokens) : value, row);
    const ValueId positions =
        tokens == Tokens::kAll
            ? positions_
            : builder_.Emit("gather_elements", {positions_, last_},
                            {{"axis", 1}});
    return Reshape(
        builder_.Emit("gather", {table, Reshape(positions, {counts.positions})},
                      {{"axis", cut.positions}}),
        resized);
  }

  // The first row of a constant whose rows are equal, as positions are.
  ValueId CommonRow(ValueId value, const CutShape& cut) {
    constexpr char kDiffers[] = "it treats the rows of the batch differently";
    if (!builder_.IsKnown(value)) return builder_.Fail(kDiffers);
    const Tensor all = builder_.DemandConstant(value, "a table of positions");
    if (!builder_.ok()) return value;
    const auto row = [&](int64_t index) {
      Selection selection;
      for (const int64_t size : cut.shape) selection.push_back({{0, size}});
      selection[cut.rows] = {{index, index + 1}};
      return Select(all.Reshaped(cut.shape), selection);
    };
    const Tensor first = row(0);
    for (int64_t index = 1; index < whole_.rows; ++index) {
      if (row(index) != first) return builder_.Fail(kDiffers);
    }
    return builder_.Constant(first);
  }

  // Writes `updates` [B,count,...] to a new cache, and returns all of that.
  ValueId Extend(const char* role, ValueId updates, ValueId positions) {
    if (!builder_.ok()) return updates;
    TensorType type = builder_.TypeOf(updates);
    type.shape[1] = whole_.positions;
    const std::string name = absl::StrCat("cache.", layer_, ".", role);
    const ValueId cache = step_.AddValue(std::move(type));
    step_.parameters.push_back({name, cache});
    const ValueId next =
        builder_.Emit(kCacheWriteOp, {cache, positions, updates});
    step_.outputs.push_back({name, next});
    return next;
  }

  // Whether a followed operand has the positions as dimension `dim`, and the
  // rows where the queries have them.
  bool IsAlong(ValueId value, int dim, const TokenAxes& queries) const {
    const std::optional<Followed>& known = followed_[value];
    return known && known->axes == TokenAxes{queries.rows, SubAxis{dim}} &&
           forward_.TypeOf(value).shape[dim] == whole_.positions &&
           (!queries.rows || queries.rows->index == 0);
  }

  // An operand whose dimension `dim` is the queries', or is broadcast to it.
  ValueId OfQueries(ValueId value, int dim, const TokenAxes& queries,
                    int64_t batch) {
    if (const std::optional<Followed>& known = followed_[value]) {
      return IsAlong(value, dim, queries) ? known->value
                                          : builder_.Fail(kMixes);
    }
    return PickQueries(value, dim, queries, batch);
  }

  ValueId PickQueries(ValueId value, int dim, const TokenAxes& queries,
                      int64_t batch) {
    Shape shape = builder_.ShapeOf(value);
    if (shape[dim] == 1) return value;
    shape[0] = batch;
    return Pick(BroadcastFixed(value, shape), {queries.rows, SubAxis{dim}},
                Tokens::kAll);
  }

  // A number for each key. If it follows from the key's token, as a mask of the
  // padding token does, it has a cache too.
  ValueId OfKeys(const char* role, ValueId value, const TokenAxes& queries,
                 ValueId positions) {
    const std::optional<Followed>& known = followed_[value];
    if (!known) return value;
    const auto& [dtype, shape] = forward_.TypeOf(value);
    const Shape& rows = builder_.ShapeOf(positions);
    if (!IsAlong(value, static_cast<int>(shape.size()) - 1, queries) ||
        NumElements(builder_.ShapeOf(known->value)) != NumElements(rows)) {
      return builder_.Fail(
          "its mask depends on the tokens, and not only on each key's own");
    }
    const ValueId updates = Cast(Reshape(known->value, rows),
                                 IsFloat(dtype) ? dtype : DataType::kFloat64);
    return Reshape(Cast(Extend(role, updates, positions), dtype), shape);
  }

  void AddAttention(const ir::Op& op) {
    const auto whole = AttentionOperands<ValueId>::Unpack(op.inputs, op.attrs);
    const ValueId q = op.inputs[0];
    const TokenAxes queries = followed_[q].value_or(Followed()).axes;
    if (!op.attrs.Bool("causal") ||
        op.attrs.Int("query_offset") != op.attrs.Int("key_offset")) {
      builder_.Fail("its attention is not causal");
      return;
    }
    if (whole.key_positions ||
        (whole.query_positions && followed_[*whole.query_positions])) {
      builder_.Fail(kSeesLater);
      return;
    }
    if (!std::ranges::all_of(absl::MakeConstSpan(op.inputs).first(3),
                             [&](auto v) { return IsAlong(v, 1, queries); })) {
      builder_.Fail("its queries, keys and values are not all of the tokens");
      return;
    }
    const int64_t batch = builder_.Dim(q, 0);
    ValueId positions = PositionsFor(queries, batch);
    if (whole.query_positions) {
      positions = RequireOwn(*whole.query_positions, positions, queries, batch);
    }
    const auto own = [&](int operand) {
      return followed_[op.inputs[operand]].value_or(Followed()).value;
    };
    AttentionOperands<ValueId> step = whole;
    step.q = own(0);
    step.k = Extend("keys", own(1), positions);
    step.v = Extend("values", own(2), positions);
    step.query_positions = positions;
    for (const auto& [role, operand] :
         {std::pair("bias", &step.bias), std::pair("mask", &step.mask)}) {
      if (!*operand) continue;
      *operand = followed_[**operand]
                     ? OfKeys(role, **operand, queries, positions)
                     : PickQueries(**operand, 2, queries, batch);
    }
    if (whole.key_mask) {
      step.key_mask = OfKeys("padding", *whole.key_mask, queries, positions);
    }
    if (whole.query_documents && whole.key_documents) {
      step.query_documents =
          OfQueries(*whole.query_documents, 1, queries, batch);
      step.key_documents =
          OfKeys("documents", *whole.key_documents, queries, positions);
    }
    if (whole.hidden_rows &&
        (followed_[*whole.hidden_rows] || op.attrs.Int("query_offset") != 0)) {
      builder_.Fail("its mask depends on the tokens");
    }
    ir::Attrs attrs = {{"scale", op.attrs.Float("scale")},
                       {"causal", true},
                       {"window", op.attrs.Int("window")}};
    const std::vector<ValueId> operands = step.Pack(attrs);
    const ir::ValueIds results =
        builder_.EmitMany(kAttentionOp, operands, std::move(attrs),
                          static_cast<int>(op.outputs.size()));
    for (size_t i = 0; i < results.size(); ++i) {
      followed_[op.outputs[i]] = {queries, results[i]};
    }
    ++layer_;
  }

  // Under a bias that might hide all of a query's earlier keys, `given` moves
  // such a query past the end. If that takes weights or much work to tell, the
  // step tells it: a cache refuses the position -1.
  ValueId RequireOwn(ValueId given, ValueId positions, const TokenAxes& queries,
                     int64_t batch) {
    if (const Tensor* known = builder_.ConstantValue(given)) {
      const std::vector<int64_t> all = known->ToInts();
      for (int64_t i = 0; i < std::ssize(all); ++i) {
        if (all[i] != i % whole_.positions) return builder_.Fail(kSeesLater);
      }
      return positions;
    }
    const ValueId picked =
        Cast(PickQueries(given, 1, queries, batch), DataType::kInt64);
    return builder_.Emit(
        "select", {builder_.Emit("equal", {picked, positions}), positions,
                   builder_.IntScalar(DataType::kInt64, -1)});
  }

  // [batch, count], where attention's batch may hold the heads too.
  ValueId PositionsFor(const TokenAxes& queries, int64_t batch) {
    if (batch == whole_.rows) return positions_;
    std::vector<int64_t> all(whole_.positions);
    std::iota(all.begin(), all.end(), 0);
    const Tensor row =
        Tensor::FromInts({DataType::kInt64, {1, whole_.positions}}, all);
    return PickQueries(builder_.Constant(row), 1, queries, batch);
  }

  const ir::Function& forward_;
  const TokenCounts whole_;
  const int64_t count_;
  ir::Function step_;
  Builder builder_{step_};

  ValueId positions_ = ir::kNoValue;
  ValueId last_ = ir::kNoValue;
  int layer_ = 0;
  std::vector<std::optional<Followed>> followed_;  // By the forward value.
  std::map<ValueId, ir::Op> fixed_ops_;            // By result.
  std::map<std::tuple<ValueId, TokenAxes, Tokens>, ValueId> picked_;
};

}  // namespace

absl::StatusOr<ir::Module> DeriveDecodeStep(const ir::Function& forward,
                                            int64_t count) {
  if (forward.inputs.size() != 1 || forward.outputs.size() != 1 ||
      forward.TypeOf(forward.inputs[0].value).rank() != 2 ||
      forward.TypeOf(forward.inputs[0].value).shape[1] < 2 || count < 1) {
    return absl::InvalidArgumentError(
        "a step is derived from a function of rows of two tokens or more");
  }
  return StepWriter(forward, count).Write();
}

}  // namespace regatta::ops
