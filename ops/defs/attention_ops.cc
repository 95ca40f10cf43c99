#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "framework/base/half.h"
#include "framework/base/status_macros.h"
#include "ops/defs/arithmetic.h"
#include "ops/defs/attention.h"
#include "ops/defs/attention_loops.h"
#include "ops/defs/attention_window.h"
#include "ops/defs/checks.h"
#include "ops/defs/core_ops.h"
#include "ops/defs/example.h"
#include "ops/defs/gradient.h"

namespace regatta::ops {
namespace {

using OperandTypes = AttentionOperands<TensorType>;

// What an operand holds.
enum class Element : uint8_t { kData, kWideFloat, kBool, kInteger, kCounter };

// An operand's dimensions are letters. B, S, T, H, D: as in attention.h. K is
// Hkv, V is Dv, and R is 2 or 4. A small letter may be broadcast.
struct OperandSpec {
  std::string_view name;
  std::string_view dims;
  Element element;
};

// In the order of AttentionOperands.
constexpr OperandSpec kOperandSpecs[kNumAttentionOperands] = {
    {"q", "BSHD", Element::kData},
    {"k", "BTKD", Element::kData},
    {"v", "BTKV", Element::kData},
    {"the bias", "bhst", Element::kWideFloat},
    {"the mask", "bhst", Element::kBool},
    {"the keys' mask", "bT", Element::kBool},
    {"the queries' documents", "bS", Element::kInteger},
    {"the keys' documents", "bT", Element::kInteger},
    {"the queries' positions", "bS", Element::kInteger},
    {"the keys' positions", "bT", Element::kInteger},
    {"the hidden rows", "bhTR", Element::kInteger},
    {"the batch's counters", "B", Element::kCounter},
    {"the heads' counters", "H", Element::kCounter},
    {"the queries' counters", "S", Element::kCounter},
    {"the keys' counters", "T", Element::kCounter},
    {"g", "BSHV", Element::kData},
    {"log_sum_exp", "BSH", Element::kWideFloat},
    {"delta", "BSH", Element::kWideFloat},
    {"log_remainder", "BSH", Element::kWideFloat}};

std::vector<OperandSpec> SpecsOf(const ir::Attrs& attrs) {
  const AttentionOperandSet set = ReadAttentionOperands(attrs);
  std::vector<OperandSpec> specs;
  for (size_t i = 0; i < set.size(); ++i) {
    if (set[i]) specs.push_back(kOperandSpecs[i]);
  }
  return specs;
}

AttentionSizes SizesOf(Types inputs) {
  return AttentionSizes::Of(inputs[0].shape, inputs[2].shape);
}

bool MayBroadcast(char dim) { return dim >= 'a'; }
char Capital(char dim) {
  return MayBroadcast(dim) ? static_cast<char>(dim - 'a' + 'A') : dim;
}

int64_t FullSize(char dim, const AttentionSizes& sizes) {
  const int64_t all[] = {
      sizes.batch,     sizes.queries, sizes.keys,        sizes.heads,
      sizes.key_heads, sizes.depth,   sizes.value_depth, 2};
  return all[std::string_view("BSTHKDVR").find(Capital(dim))];
}

absl::Status CheckElement(const OperandSpec& spec, DataType dtype, DataType q) {
  const bool fits[] = {dtype == q,
                       dtype == q || (IsHalf(q) && dtype == DataType::kFloat32),
                       dtype == DataType::kBool,
                       dtype == DataType::kInt32 || dtype == DataType::kInt64,
                       dtype == DataType::kInt64};
  if (fits[static_cast<int>(spec.element)]) return absl::OkStatus();
  return Refuse(spec.name, " cannot be ", DataTypeName(dtype), " where q is ",
                DataTypeName(q));
}

absl::Status CheckDims(const OperandSpec& spec, const Shape& shape,
                       const AttentionSizes& sizes) {
  bool fits = shape.size() == spec.dims.size();
  Shape full;
  for (const char dim : spec.dims) {
    const int64_t size = fits ? shape[full.size()] : -1;
    full.push_back(FullSize(dim, sizes));
    fits = size == full.back() || (MayBroadcast(dim) && size == 1) ||
           (dim == 'h' && size == sizes.key_heads) || (dim == 'R' && size == 4);
  }
  if (fits) return absl::OkStatus();
  return Refuse(spec.name, " must fit the shape ", ShapeToString(full),
                ", not ", ShapeToString(shape));
}

absl::Status CheckAttentionAttrs(bool is_gradient, const ir::Attrs& attrs) {
  using Kind = ir::Attr::Kind;
  REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {{"scale", Kind::kFloat},
                                             Optional("causal"),
                                             Optional("window"),
                                             Optional("query_offset"),
                                             Optional("key_offset"),
                                             Optional("dropout", Kind::kFloat),
                                             Optional("seed"),
                                             Optional("with", Kind::kString),
                                             Optional("bias_gradient")}));
  if (!is_gradient && attrs.Has("bias_gradient")) {
    return Refuse("has no attribute 'bias_gradient'");
  }
  const double dropout = attrs.Float("dropout");
  if (std::isnan(dropout) || dropout < 0 || dropout > 1) {
    return Refuse("the dropout rate must be from 0 to 1, not ", dropout);
  }
  for (const std::string_view name : {"window", "query_offset", "key_offset"}) {
    const int64_t value = attrs.Int(name);
    const int64_t least = name == "window" ? 0 : -kMaxElements;
    if (value < least || value > kMaxElements) {
      return Refuse("'", name, "' cannot be ", value);
    }
  }
  ir::Attrs written;
  WriteAttentionOperands(ReadAttentionOperands(attrs), written);
  if (written.String("with") == attrs.String("with")) return absl::OkStatus();
  return Refuse("'", attrs.String("with"), "' does not list operands in order");
}

absl::Status CheckOperandSet(bool is_gradient, const OperandTypes& in,
                             const ir::Attrs& attrs) {
  if (in.query_documents.has_value() != in.key_documents.has_value()) {
    return Refuse("needs the documents of both queries and keys");
  }
  for (const auto* counters : {&in.batch_counters, &in.head_counters,
                               &in.query_counters, &in.key_counters}) {
    if (counters->has_value() != (attrs.Float("dropout") > 0)) {
      return Refuse("takes four counters exactly if it has dropout");
    }
  }
  for (const auto* operand : {&in.g, &in.log_sum_exp, &in.delta}) {
    if (operand->has_value() != is_gradient) {
      return Refuse(
          "only the gradient takes g, log_sum_exp and delta, and it "
          "needs all three");
    }
  }
  if (in.log_remainder.has_value() != (is_gradient && in.bias)) {
    return Refuse(
        "only the gradient with a bias takes log_remainder, and it must");
  }
  if (attrs.Bool("bias_gradient") && !in.bias) return Refuse("has no bias");
  return absl::OkStatus();
}

Inferred InferAttention(bool is_gradient, Types inputs,
                        const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckAttentionAttrs(is_gradient, attrs));
  const std::vector<OperandSpec> specs = SpecsOf(attrs);
  REGATTA_RETURN_IF_ERROR(CheckOperandCount(inputs, specs.size()));
  REGATTA_RETURN_IF_ERROR(
      CheckOperandSet(is_gradient, OperandTypes::Unpack(inputs, attrs), attrs));
  const DataType dtype = inputs[0].dtype;
  REGATTA_RETURN_IF_ERROR(CheckDataType(dtype, Accepts::kFloats));
  if (inputs[0].rank() != 4 || inputs[2].rank() != 4) {
    return Refuse("q and v need four dimensions, not ", inputs[0].ToString(),
                  " and ", inputs[2].ToString());
  }
  const AttentionSizes sizes = SizesOf(inputs);
  if (sizes.group() * sizes.key_heads != sizes.heads) {
    return Refuse(sizes.heads, " query heads cannot share ", sizes.key_heads,
                  " key heads");
  }
  for (size_t i = 0; i < specs.size(); ++i) {
    REGATTA_RETURN_IF_ERROR(CheckElement(specs[i], inputs[i].dtype, dtype));
    REGATTA_RETURN_IF_ERROR(CheckDims(specs[i], inputs[i].shape, sizes));
  }
  if (is_gradient) {
    const int count = attrs.Bool("bias_gradient") ? 4 : 3;
    return std::vector<TensorType>(inputs.begin(), inputs.begin() + count);
  }
  const Shape rows = {sizes.batch, sizes.queries, sizes.heads};
  REGATTA_RETURN_IF_ERROR(CheckShape(rows));
  REGATTA_ASSIGN_OR_RETURN(
      std::vector<TensorType> results,
      OneResult(dtype, {rows[0], rows[1], rows[2], sizes.value_depth}));
  const bool has_bias = OperandTypes::Unpack(inputs, attrs).bias.has_value();
  results.resize(has_bias ? 3 : 2, {WidenedType(dtype), rows});
  return results;
}

// Whether the result depends on `query_offset`.
bool ReadsQueryOffset(const OpView& op) {
  const auto in = OperandTypes::Unpack(op.inputs, op.attrs);
  return !in.query_positions && (op.attrs.Bool("causal") ||
                                 op.attrs.Int("window") > 0 || in.hidden_rows);
}

DimFactors FactorsOfDim(char dim, int64_t size, const AttentionSizes& sizes,
                        Signature& signature) {
  if (dim == 'R') return {signature.AddFactor(size, FactorKind::kWhole)};
  if (dim == 'h' && size == sizes.key_heads) return {kAttentionKeyHeads};
  if (size != FullSize(dim, sizes)) return {};
  if (Capital(dim) != 'H') {
    return {static_cast<int>(std::string_view("BSTKDV").find(Capital(dim)))};
  }
  if (sizes.group() == 1) return {kAttentionKeyHeads};
  return {kAttentionKeyHeads, kAttentionGroup};
}

// Where most rows see a full window, zigzag order would not lighten the busiest
// rank, and would make the ranks of a ring wait for each other in turn.
bool LaterRowsHaveMoreWork(const OpView& op) {
  const std::optional<int64_t> window = SlidingWindowOf(op.attrs);
  return window ? 2 * *window > SizesOf(op.inputs).keys
                : op.attrs.Bool("causal");
}

Signature AttentionSignature(bool is_gradient, const OpView& op) {
  const AttentionSizes sizes = SizesOf(op.inputs);
  Signature signature;
  signature.AddFactor(sizes.batch);
  signature.AddFactor(sizes.queries);
  signature.AddFactor(sizes.keys, FactorKind::kWhole);
  signature.AddFactor(sizes.key_heads);
  signature.AddFactor(sizes.depth, FactorKind::kWhole);
  signature.AddFactor(sizes.value_depth, FactorKind::kWhole);
  if (sizes.group() != 1) signature.AddFactor(sizes.group());
  signature.factors[kAttentionQueries].contiguous = ReadsQueryOffset(op);

  const auto factors_of = [&](std::string_view dims, const TensorType& type) {
    TensorFactors factors;
    for (const char dim : dims) {
      factors.push_back(
          FactorsOfDim(dim, type.shape[factors.size()], sizes, signature));
    }
    return factors;
  };
  const std::vector<OperandSpec> specs = SpecsOf(op.attrs);
  for (size_t i = 0; i < specs.size(); ++i) {
    signature.operands.push_back(factors_of(specs[i].dims, op.inputs[i]));
  }
  if (!is_gradient) {
    signature.results = {factors_of("BSHV", op.outputs[0])};
    signature.results.resize(op.outputs.size(),
                             factors_of("BSH", op.outputs[1]));
    signature.PassRoundRing(kAttentionQueries, kAttentionKeys,
                            Ring::Merge::kLogSumExp, LaterRowsHaveMoreWork(op));
    return signature;
  }
  // A gradient sums over the factors that its operand lacks.
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    std::vector<bool> has(signature.factors.size());
    for (const DimFactors& dim : signature.operands[i]) {
      for (const int factor : dim) has[factor] = true;
    }
    for (size_t factor = 0; factor < has.size(); ++factor) {
      FactorKind& kind = signature.factors[factor].kind;
      if (!has[factor] && kind != FactorKind::kWhole) kind = FactorKind::kSum;
    }
    signature.results.push_back(signature.operands[i]);
  }
  signature.PassRoundRing(kAttentionQueries, kAttentionKeys, Ring::Merge::kSum,
                          LaterRowsHaveMoreWork(op));
  return signature;
}

void LocalizeAttention(const OpView& whole, const ShardView& shard,
                       ir::Attrs& attrs) {
  if (const int64_t first = shard.input_offsets[0][1];
      first != 0 && ReadsQueryOffset(whole)) {
    attrs.Set("query_offset", attrs.Int("query_offset") + first);
  }
  if (const int64_t first = shard.input_offsets[1][1]; first != 0) {
    attrs.Set("key_offset", attrs.Int("key_offset") + first);
  }
}

// The pairs of a query and a key that causality and the window leave, for one
// head. Positions that are operands are taken to spread evenly over the keys.
double VisiblePairs(const OpView& op) {
  const AttentionSizes sizes = SizesOf(op.inputs);
  const auto in = OperandTypes::Unpack(op.inputs, op.attrs);
  const bool is_spread = in.query_positions || in.key_positions;
  const auto keys = static_cast<double>(sizes.keys);
  const auto queries = static_cast<double>(sizes.queries);
  if (keys == 0) return 0;
  const double rows = is_spread ? keys : queries;
  const double first =
      is_spread ? 0
                : op.attrs.Float("query_offset") - op.attrs.Float("key_offset");
  // The sum of clamp(x, 0, keys) over all whole x below `end`.
  const auto ramp = [&](double end) {
    const double rising = std::clamp(end, 0.0, keys);
    return rising * (rising - 1) / 2 + std::max(end - keys, 0.0) * keys;
  };
  // Over all rows, the keys before the row's position plus `shift`.
  const auto keys_before = [&](double shift) {
    return ramp(first + shift + rows) - ramp(first + shift);
  };
  const double window = op.attrs.Float("window");
  double pairs = rows * keys;
  if (window > 0) pairs = keys_before(window);
  if (op.attrs.Bool("causal")) pairs = keys_before(1);
  if (window > 0) pairs -= keys_before(1 - window);
  return is_spread ? pairs * queries / keys : pairs;
}

// The gradient has five products to the forward pass's two.
int64_t AttentionFlops(bool is_gradient, const OpView& op) {
  const AttentionSizes sizes = SizesOf(op.inputs);
  const int64_t terms = is_gradient ? 3 * sizes.depth + 2 * sizes.value_depth
                                    : sizes.depth + sizes.value_depth;
  const double flops = 2 * VisiblePairs(op) * static_cast<double>(terms) *
                       static_cast<double>(sizes.batch) *
                       static_cast<double>(sizes.heads);
  return flops < 0x1p63 ? static_cast<int64_t>(flops) : Highest<int64_t>();
}

void AttentionGradient(GradientContext& op) {
  std::vector<Term> inputs;
  inputs.reserve(op.num_inputs());
  for (size_t i = 0; i < op.num_inputs(); ++i) inputs.push_back(op.input(i));
  ir::Attrs attrs = op.attrs();
  auto operands = AttentionOperands<Term>::Unpack(inputs, attrs);
  const Term g = op.gradient();
  operands.g = g;
  operands.log_sum_exp = op.output(1);
  operands.delta =
      ReduceTerm("reduce_sum", Widened(g) * Widened(op.output()), {3}, false) -
      op.gradient(1);
  if (operands.bias) operands.log_remainder = op.output(2);
  const bool of_bias = operands.bias && op.Needs(3);
  if (of_bias) attrs.Set("bias_gradient", true);
  inputs = operands.Pack(attrs);
  const std::vector<Term> gradients =
      op.EmitMany(kAttentionGradOp, inputs, attrs, of_bias ? 4 : 3);
  for (size_t i = 0; i < gradients.size(); ++i) op.Add(i, gradients[i]);
}

OpExample AttentionExample(bool is_gradient, ExampleSource& source) {
  const DataType dtype = source.FloatType();
  AttentionSizes sizes{.batch = source.Int(1, 3),
                       .queries = source.Size(7),
                       .keys = source.Size(7),
                       .key_heads = source.Int(1, 3),
                       .depth = source.Int(1, 4),
                       .value_depth = source.Int(1, 3)};
  if (source.Bool()) sizes.keys = sizes.queries;
  sizes.heads = sizes.key_heads * source.Int(1, 3);
  ir::Attrs attrs = {{"scale", source.Pick({0.25, 0.5})},
                     {"causal", source.Bool()}};
  if (source.OneIn(3)) attrs.Set("window", source.Int(1, 4));
  if (source.OneIn(3)) attrs.Set("query_offset", source.Int(-1, 3));
  if (source.OneIn(5)) attrs.Set("key_offset", source.Int(-1, 2));
  const bool drops = source.OneIn(3);
  if (drops) {
    attrs.Set("dropout", 0.25);
    attrs.Set("seed", source.Int(0, 1000));
  }
  const auto seldom = [&] { return source.OneIn(4); };
  const bool has_bias = source.OneIn(3);
  const bool has_documents = seldom();
  WriteAttentionOperands(
      {true, true, true, has_bias, seldom(), seldom(), has_documents,
       has_documents, seldom(), seldom(), seldom(), drops, drops, drops, drops,
       is_gradient, is_gradient, is_gradient, is_gradient && has_bias},
      attrs);
  if (is_gradient && has_bias) attrs.Set("bias_gradient", !seldom());

  OpExample example{{}, attrs};
  for (const OperandSpec& spec : SpecsOf(attrs)) {
    Shape shape;
    for (const char dim : spec.dims) {
      int64_t& size = shape.emplace_back(FullSize(dim, sizes));
      if (MayBroadcast(dim) && source.OneIn(3)) size = 1;
      if (dim == 'h' && seldom()) size = sizes.key_heads;
      if (dim == 'R' && source.Bool()) size = 4;
    }
    const DataType dtypes[] = {dtype, dtype, DataType::kBool,
                               source.IndexType(), DataType::kInt64};
    const TensorType type{dtypes[static_cast<int>(spec.element)], shape};
    const double most = spec.name.ends_with("documents") ? 1 : 6;
    example.inputs.push_back(
        spec.name == "log_sum_exp" ? source.Data(type, 2, 4)
        : IsFloat(type.dtype)      ? source.Data(type, -2, 2)
                                   : source.Data(type, 0, most));
  }
  return example;
}

OpDef AttentionDef(bool is_gradient) {
  OpDef def{.type = std::string(is_gradient ? kAttentionGradOp : kAttentionOp),
            .summary = is_gradient
                           ? "Gradients of attention"
                           : "Values, weighted by the softmax of queries "
                             "times keys"};
  def.infer = std::bind_front(InferAttention, is_gradient);
  def.signature = std::bind_front(AttentionSignature, is_gradient);
  def.localize = LocalizeAttention;
  def.flops = std::bind_front(AttentionFlops, is_gradient);
  def.evaluate = is_gradient ? EvaluateAttentionGrad : EvaluateAttention;
  def.example = std::bind_front(AttentionExample, is_gradient);
  if (is_gradient) return def;
  def.gradient = AttentionGradient;
  def.properties = {.precision = Precision::kHalf};
  return def;
}

}  // namespace

// See attention.h.
std::vector<OpDef> AttentionOps() {
  return {AttentionDef(false), AttentionDef(true)};
}

}  // namespace regatta::ops
