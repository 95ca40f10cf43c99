#include "ops/passes/attention_masks.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iterator>
#include <limits>
#include <map>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

#include "framework/base/half.h"
#include "framework/base/tensor.h"
#include "ops/defs/queries.h"
#include "ops/passes/diagonals.h"
#include "ops/passes/intervals.h"

namespace regatta::ops {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The scores of a row are taken to differ by less than this.
constexpr double kNegligibleGap = 4096;

// The highest fill that counts as a mask: -1e4 in bfloat16.
constexpr double kHidingBias = -9984;

// A score that is added to this is lost, even in float64.
constexpr double kAbsorbingBias = -1e29;

constexpr int kMaxSummandDepth = 8;
constexpr int kMaxMaskDepth = 64;

bool ReplacesScores(const MaskTerm& term) {
  return term.kind != MaskTerm::Kind::kAdd && term.number != -kInfinity;
}

// Whether a key with a bias of at most `high` gets no weight beside one with at
// least `low`. The factor leaves room for rounding.
bool IsNegligible(double high, double low) {
  return high == -kInfinity || high <= 2 * std::min(low, 0.0) - kNegligibleGap;
}

class MaskEmitter {
 public:
  MaskEmitter(const Shape& scores, DataType dtype,
              const std::set<ir::ValueId>& trained, Definitions& definitions,
              Builder& builder)
      : queries_(scores[2]),
        keys_(scores[3]),
        all_{1 - queries_, keys_ - 1},
        dtype_(dtype),
        trained_(trained),
        definitions_(definitions),
        builder_(builder),
        finder_(definitions) {}

  AttentionMasks Emit(absl::Span<const MaskTerm> terms) && {
    SumTerms(terms);
    const DiagonalRange band = BandOf(Bounds(bias_, Sums::kHopeful, 0));
    const ir::ValueId inside = Within(bias_, band);
    const double lowest = LowestOn(band, inside);
    if (HidesAllOutside(band, lowest)) {
      SetBand(band);
      SetBias(inside, lowest);
    } else if (!TryCausalWithPadding(inside, band)) {
      SetBias(Within(bias_, all_), lowest);
      if (IsCausal(band)) SkipWhereNegligible(band.last);
    }
    return std::move(masks_);
  }

 private:
  // A bias that is 0 where `shown` holds, and else `fill`.
  struct Choice {
    ir::ValueId shown;
    double fill;
  };

  enum class Sums : uint8_t {
    kSure,
    kHopeful,  // What is added to a fill is taken not to undo it.
  };

  ir::ValueId Number(double number) { return builder_.Scalar(dtype_, number); }
  ir::ValueId Reshape(ir::ValueId value, Shape shape) {
    return builder_.Emit("reshape", {value}, {{"shape", std::move(shape)}});
  }
  ir::ValueId Broadcast(ir::ValueId value, Shape shape) {
    return builder_.Emit("broadcast", {value}, {{"shape", std::move(shape)}});
  }
  ir::ValueId Reduce(std::string_view type, ir::ValueId value, int64_t axis) {
    return builder_.Emit(type, {value},
                         {{"axes", Ints{axis}}, {"keep_dims", true}});
  }
  ir::ValueId Count(int64_t first, int64_t size) {
    std::vector<int64_t> numbers(size);
    std::iota(numbers.begin(), numbers.end(), first);
    return builder_.IntVector(numbers);
  }
  ir::ValueId WithFourDims(ir::ValueId value) {
    Shape shape = builder_.ShapeOf(value);
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    return Reshape(value, shape);
  }
  // [B?,T] from [B?,1,1,T?].
  ir::ValueId ByKey(ir::ValueId value) {
    const Shape shape = builder_.ShapeOf(value);
    return Broadcast(Reshape(value, {shape[0], shape[3]}), {shape[0], keys_});
  }
  bool IsByKey(ir::ValueId value) const {
    const Shape& shape = builder_.ShapeOf(value);
    return shape[1] == 1 && shape[2] == 1;
  }
  const Diagonals& DiagonalsOf(ir::ValueId value) {
    return finder_.Of(value, queries_, keys_);
  }

  // The softmax then reads `bias_`, plus the scores where `kept_` holds.
  void SumTerms(absl::Span<const MaskTerm> terms) {
    std::optional<ir::ValueId> sum;
    for (const MaskTerm& term : terms) {
      if (term.kind == MaskTerm::Kind::kAdd) {
        ir::ValueId x =
            builder_.Emit("cast", {term.value}, {{"dtype", dtype_}});
        if (term.number != 1)
          x = builder_.Emit("mul", {x, Number(term.number)});
        sum = sum ? builder_.Emit("add", {*sum, x}) : x;
        continue;
      }
      const ir::ValueId shown = term.kind == MaskTerm::Kind::kFillWhereTrue
                                    ? builder_.Emit("not", {term.value})
                                    : term.value;
      const ir::ValueId so_far = sum ? *sum : Number(0);
      sum = builder_.Emit("select", {shown, so_far, Number(term.number)});
      kept_ = kept_ ? builder_.Emit("and", {*kept_, shown}) : shown;
    }
    if (std::ranges::none_of(terms, ReplacesScores)) kept_.reset();
    bias_ = *sum;
  }

  // For each diagonal, the most that a bias can be.
  std::vector<double> Bounds(ir::ValueId value, Sums sums, int depth) {
    const ir::Op* op = definitions_.Find(value);
    std::vector<double> bounds = op != nullptr && depth < kMaxSummandDepth
                                     ? BoundsOfResult(*op, sums, depth + 1)
                                     : std::vector<double>();
    const Diagonals& known = DiagonalsOf(value);
    if (bounds.empty()) {
      bounds.assign(known.numbers.size(),
                    IntervalOf(value, {}, definitions_, trained_).high);
    }
    for (size_t i = 0; known.slope == 0 && i < bounds.size(); ++i) {
      bounds[i] = known.numbers[i].value_or(bounds[i]);
    }
    return bounds;
  }

  // Empty if the op does not tell the diagonals apart.
  std::vector<double> BoundsOfResult(const ir::Op& op, Sums sums, int depth) {
    if (const Tensor* constant = ConstantValue(op)) return BoundsOf(*constant);
    if (IsWidening(op) || definitions_.KeepsMatrices(op)) {
      return Bounds(op.inputs[0], sums, depth);
    }
    const bool adds = op.type == "add";
    const bool takes_less = adds || op.type == "min";
    if (!takes_less && op.type != "max" && op.type != "select") return {};
    std::vector<double> bounds =
        Bounds(op.inputs[op.inputs.size() - 2], sums, depth);
    const std::vector<double> other = Bounds(op.inputs.back(), sums, depth);
    for (size_t i = 0; i < bounds.size(); ++i) {
      const double less = std::min(bounds[i], other[i]);
      const double more = std::max(bounds[i], other[i]);
      bounds[i] = takes_less ? less : more;
      if (adds && sums == Sums::kSure && less != -kInfinity) bounds[i] += more;
    }
    return bounds;
  }

  // Such as a short mask with each head's own bias folded into it.
  std::vector<double> BoundsOf(const Tensor& constant) const {
    if (MatrixShape(constant.shape()) != Shape{queries_, keys_}) return {};
    std::vector<double> bounds(queries_ + keys_ - 1, -kInfinity);
    const std::vector<double> numbers = constant.ToDoubles();
    for (int64_t i = 0; i < std::ssize(numbers); ++i) {
      double& bound = bounds[i % keys_ - i / keys_ % queries_ - all_.first];
      bound = std::isnan(numbers[i]) ? kInfinity : std::max(bound, numbers[i]);
    }
    return bounds;
  }

  bool IsWidening(const ir::Op& op) const {
    return op.type == "cast" && IsHalf(definitions_.DataTypeOf(op.inputs[0])) &&
           definitions_.DataTypeOf(op.outputs[0]) == DataType::kFloat32;
  }

  bool IsCausal(DiagonalRange band) const {
    return band.last < all_.last &&
           (band.last == 0 || band.last == keys_ - queries_);
  }

  // A causal mask or a window that leaves each query a key, and outside which
  // the bounds are fills. All the diagonals if there is none.
  DiagonalRange BandOf(const std::vector<double>& bounds) const {
    const auto hides = [&](int64_t d) {
      return IsNegligible(bounds[d - all_.first], 0);
    };
    DiagonalRange band = all_;
    while (band.last > band.first && hides(band.last)) --band.last;
    while (band.first < band.last && hides(band.first)) ++band.first;
    if (band.last < 0 || band.first > keys_ - queries_) return all_;
    const bool is_window = queries_ == keys_ && band.first == -band.last;
    return IsCausal(band) || is_window ? band : all_;
  }

  void SetBand(DiagonalRange band) {
    if (band == all_) return;
    const int64_t offset = IsCausal(band) ? band.last : 0;
    if (IsCausal(band)) masks_.attrs.Set("causal", true);
    if (offset != 0) masks_.attrs.Set("query_offset", offset);
    if (band.first > all_.first) {
      masks_.attrs.Set("window", offset - band.first + 1);
    }
  }

  double LowestOn(DiagonalRange band, ir::ValueId bias) {
    const Diagonals& known = DiagonalsOf(bias);
    double lowest = kInfinity;
    for (int64_t d = band.first; d <= band.last; ++d) {
      const std::optional<double>& number = known.At(d);
      if (known.slope != 0 || !number) {
        return IntervalOf(bias, band, definitions_, trained_).low;
      }
      lowest = std::min(lowest, *number);
    }
    return lowest;
  }

  bool HidesAllOutside(DiagonalRange band, double lowest_inside) {
    const std::vector<double> bounds = Bounds(bias_, Sums::kSure, 0);
    for (int64_t d = all_.first; d <= all_.last; ++d) {
      if (!band.Has(d) &&
          !IsNegligible(bounds[d - all_.first], lowest_inside)) {
        return false;
      }
    }
    return true;
  }

  // A value that equals `value` on the diagonals of `band`, once broadcast.
  // What is the same all over the band drops out of it.
  ir::ValueId Within(ir::ValueId value, DiagonalRange band) {
    within_.clear();
    return Restrict(value, band, 0);
  }

  ir::ValueId Restrict(ir::ValueId value, DiagonalRange band, int depth) {
    if (const auto number = DiagonalsOf(value).NumberOn(band)) {
      return builder_.Scalar(builder_.DataTypeOf(value), *number);
    }
    if (const auto found = within_.find(value); found != within_.end()) {
      return found->second;
    }
    const ir::Op* found = definitions_.Find(value);
    if (found == nullptr || depth > kMaxMaskDepth) return value;
    const ir::Op op = *found;
    const OpKind kind = KindOf(op);
    if (kind != OpKind::kElementwise && kind != OpKind::kCast &&
        !definitions_.KeepsMatrices(op)) {
      return value;
    }
    ir::ValueIds inputs;
    for (const ir::ValueId input : op.inputs) {
      inputs.push_back(Restrict(input, band, depth + 1));
    }
    return within_[value] = Rebuild(op, inputs);
  }

  ir::ValueId Rebuild(const ir::Op& op, const ir::ValueIds& inputs) {
    if (op.type == "broadcast") return inputs[0];
    if (op.type == "reshape") return RebuildReshape(op, inputs[0]);
    if (inputs == op.inputs) return op.outputs[0];
    if (op.type == "select") {
      if (const auto holds = definitions_.ScalarOf(inputs[0])) {
        return inputs[*holds != 0 ? 1 : 2];
      }
    }
    const bool is_bool = builder_.DataTypeOf(op.outputs[0]) == DataType::kBool;
    for (size_t side = 0; inputs.size() == 2 && side < 2; ++side) {
      const std::optional<double> number = definitions_.ScalarOf(inputs[side]);
      if ((number == 0 && (op.type == "add" || op.type == "or")) ||
          (number == 1 &&
           (op.type == "mul" || (op.type == "and" && is_bool)))) {
        return inputs[1 - side];
      }
    }
    return builder_.Emit(op.type, inputs, op.attrs);
  }

  ir::ValueId RebuildReshape(const ir::Op& op, ir::ValueId input) {
    const Shape matrix = MatrixShape(builder_.ShapeOf(input));
    if (builder_.TypeOf(input).num_elements() == NumElements(matrix)) {
      return builder_.RankOf(input) > 2 ? Reshape(input, matrix) : input;
    }
    const auto resized = [&](ir::ValueId like) {
      Shape shape = builder_.ShapeOf(like);
      std::ranges::copy(matrix, shape.end() - 2);
      return shape;
    };
    return Reshape(Broadcast(input, resized(op.inputs[0])),
                   resized(op.outputs[0]));
  }

  std::optional<Choice> AsChoice(ir::ValueId bias) {
    const ir::Op* op = definitions_.Find(bias);
    if (op != nullptr && IsWidening(*op)) bias = op->inputs[0];
    op = definitions_.Find(bias, "select");
    if (op == nullptr) return std::nullopt;
    const ir::ValueId condition = op->inputs[0];
    const std::optional<double> a = definitions_.ScalarOf(op->inputs[1]);
    const std::optional<double> b = definitions_.ScalarOf(op->inputs[2]);
    if (a == 0 && b) return Choice{WithFourDims(condition), *b};
    if (b != 0 || !a) return std::nullopt;
    return Choice{WithFourDims(builder_.Emit("not", {condition})), *a};
  }

  // Each query has a key whose bias is at least `lowest`.
  void SetBias(ir::ValueId bias, double lowest) {
    if (definitions_.ScalarOf(bias) == 0) return;
    if (lowest <= -kNegligibleGap) KeepQueriesWithScores();
    masks_.may_hide_rows = lowest == -kInfinity;
    const std::optional<Choice> choice = AsChoice(bias);
    if (!choice || choice->fill != -kInfinity) {
      masks_.operands.bias = WithFourDims(bias);
    } else if (IsByKey(choice->shown)) {
      masks_.operands.key_mask = ByKey(choice->shown);
    } else {
      masks_.operands.mask = choice->shown;
    }
  }

  void KeepQueriesWithScores() {
    if (!kept_ || (queries_ <= keys_ && DiagonalsOf(*kept_).At(0) == 1)) return;
    const ir::ValueId any =
        Reduce("reduce_max", WithFourDims(Within(*kept_, all_)), 3);
    masks_.kept_queries =
        builder_.Emit("transpose", {any}, {{"perm", Ints{0, 2, 1, 3}}});
  }

  // Later than any position.
  ir::ValueId End() {
    return builder_.IntScalar(DataType::kInt64, queries_ + keys_);
  }

  // `sees_all` is a bool [B?,S] of the queries that the causal mask spares.
  void SetCausalBut(ir::ValueId sees_all, ir::ValueId positions) {
    masks_.attrs.Set("causal", true);
    masks_.operands.query_positions =
        builder_.Emit("select", {sees_all, End(), positions});
  }

  // Where padding and later keys have one finite fill, a query that has only
  // padding before it weighs all keys alike. Both move to the last position,
  // so that no other query sees the padding, and that one sees everything.
  bool TryCausalWithPadding(ir::ValueId inside, DiagonalRange band) {
    const std::optional<Choice> choice = AsChoice(inside);
    if (!IsCausal(band) || band.first > all_.first || !choice ||
        !IsByKey(choice->shown) ||
        DiagonalsOf(bias_).NumberOn({band.last + 1, all_.last}) !=
            choice->fill) {
      return false;
    }
    const ir::ValueId shown = ByKey(choice->shown);
    const int64_t batch = builder_.Dim(shown, 0);
    const ir::ValueId end = End();
    const ir::ValueId keys =
        builder_.Emit("select", {shown, Count(0, keys_), end});
    const ir::ValueId positions = Count(band.last, queries_);
    const ir::ValueId sees_all =
        builder_.Emit("less", {positions, Reduce("reduce_min", keys, 1)});
    masks_.operands.key_positions = keys;
    SetCausalBut(sees_all, positions);
    if (kept_) {
      masks_.kept_queries =
          Reshape(builder_.Emit("not", {sees_all}), {batch, queries_, 1, 1});
    } else {
      masks_.operands.bias =
          builder_.Emit("select", {Reshape(sees_all, {batch, 1, queries_, 1}),
                                   Number(choice->fill), Number(0)});
    }
    return true;
  }

  // Any other bias stays whole. A query skips the later keys if its bias leaves
  // them no weight.
  void SkipWhereNegligible(int64_t offset) {
    const ir::ValueId positions = Count(offset, queries_);
    const ir::ValueId column = Reshape(positions, {queries_, 1});
    const ir::ValueId is_later =
        builder_.Emit("less", {column, Count(0, keys_)});
    const ir::ValueId bias = WithFourDims(Within(bias_, all_));
    const ir::ValueId none = Number(-kInfinity);
    const ir::ValueId earlier = Reduce(
        "reduce_max", builder_.Emit("select", {is_later, none, bias}), 3);
    const ir::ValueId later = Reduce(
        "reduce_max", builder_.Emit("select", {is_later, bias, none}), 3);
    const ir::ValueId least =
        builder_.Emit("sub", {earlier, Number(kNegligibleGap)});
    const ir::ValueId counts =
        Reduce("reduce_max", builder_.Emit("less_equal", {least, later}), 1);
    SetCausalBut(Reshape(counts, {builder_.Dim(counts, 0), queries_}),
                 positions);
  }

  const int64_t queries_;
  const int64_t keys_;
  const DiagonalRange all_;
  const DataType dtype_;
  const std::set<ir::ValueId>& trained_;
  Definitions& definitions_;
  Builder& builder_;
  DiagonalFinder finder_;
  std::map<ir::ValueId, ir::ValueId> within_;

  ir::ValueId bias_ = ir::kNoValue;
  std::optional<ir::ValueId> kept_;  // Absent if no finite fill replaces one.
  AttentionMasks masks_;
};

}  // namespace

bool AreAttentionMasks(absl::Span<const MaskTerm> terms,
                       Definitions& definitions,
                       const std::set<ir::ValueId>& trained) {
  Interval added = {0, 0};
  double largest_fill = -kInfinity;
  for (const MaskTerm& term : terms) {
    if (term.kind == MaskTerm::Kind::kAdd) {
      const Interval x = IntervalOf(term.value, {}, definitions, trained) *
                         Interval{term.number, term.number};
      // A key may have been replaced after this was added.
      added = added + Interval{std::min(x.low, 0.0), std::max(x.high, 0.0)};
    } else if (term.number <= kHidingBias) {
      largest_fill = std::max(largest_fill, term.number);
    } else {
      return false;
    }
  }
  // Otherwise a row could weigh replaced scores against lowered ones, of which
  // only the second depend on the query.
  return largest_fill == -kInfinity ||
         IsNegligible(largest_fill + added.high, added.low) ||
         (trained.empty() && largest_fill <= kAbsorbingBias);
}

AttentionMasks EmitAttentionMasks(absl::Span<const MaskTerm> terms,
                                  const Shape& scores, DataType dtype,
                                  const std::set<ir::ValueId>& trained,
                                  Definitions& definitions, Builder& builder) {
  if (terms.empty()) return {};
  return MaskEmitter(scores, dtype, trained, definitions, builder).Emit(terms);
}

}  // namespace regatta::ops
