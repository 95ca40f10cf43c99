#include "ops/defs/logits.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "framework/base/half.h"
#include "framework/base/status_macros.h"
#include "ops/defs/arithmetic.h"
#include "ops/defs/checks.h"
#include "ops/defs/core_ops.h"
#include "ops/defs/example.h"
#include "ops/defs/gradient.h"
#include "ops/defs/rows.h"
#include "ops/defs/signatures.h"

namespace regatta::ops {
namespace {

constexpr size_t kLabels = 2;
constexpr size_t kTop = 3;
constexpr size_t kSumGradient = 4;
constexpr size_t kPickedGradient = 5;

int ClassAxis(const ir::Attrs& attrs) {
  return attrs.Bool("transpose_b") ? 0 : 1;
}

// The operands that logits_sum_exp_grad gives the gradients of.
std::vector<size_t> WantedOperands(const ir::Attrs& attrs) {
  const size_t operands[] = {0, 1, LogitsBiasOperand(kLogitsGradOp)};
  std::vector<size_t> wanted;
  for (size_t i = 0; i < std::size(operands); ++i) {
    if (attrs.IntList("wanted")[i] != 0) wanted.push_back(operands[i]);
  }
  return wanted;
}

// Checks the operands, and gives the type of a result for each row.
absl::StatusOr<TensorType> CheckLayer(std::string_view type, Types inputs,
                                      const ir::Attrs& attrs) {
  const size_t bias = LogitsBiasOperand(type);
  if (inputs.size() != bias + 1) {
    REGATTA_RETURN_IF_ERROR(CheckOperandCount(inputs, bias));
  }
  REGATTA_RETURN_IF_ERROR(CheckOperands(inputs.first(2), 2, Accepts::kFloats));
  const Shape& x = inputs[0].shape;
  const Shape& weight = inputs[1].shape;
  if (x.size() < 2 || weight.size() != 2 ||
      x.back() != weight[1 - ClassAxis(attrs)]) {
    return Refuse("cannot multiply ", ShapeToString(x), " by ",
                  ShapeToString(weight));
  }
  const int64_t classes = weight[ClassAxis(attrs)];
  const int64_t offset = attrs.Int("offset");
  const int64_t extent = std::max(attrs.Int("extent"), classes);
  if (offset < 0 || offset > extent - classes) {
    return Refuse(classes, " classes from ", offset, " are not among ", extent);
  }
  const DataType dtype = inputs[0].dtype;
  TensorType rows{IsHalf(dtype) ? DataType::kFloat32 : dtype, x};
  rows.shape.back() = 1;
  for (size_t i = kLabels; i < inputs.size(); ++i) {
    REGATTA_RETURN_IF_ERROR(
        i == bias
            ? CheckOperandShape("the bias", inputs[i], {classes})
            : CheckOperandShape("a row's operand", inputs[i], rows.shape));
    if (i == kLabels) {
      REGATTA_RETURN_IF_ERROR(
          CheckDataType(inputs[i].dtype, Accepts::kIndices));
    } else if (inputs[i].dtype != dtype) {
      REGATTA_RETURN_IF_ERROR(CheckSameDataType(inputs[i], rows));
    }
  }
  return rows;
}

Inferred InferMax(Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {Optional("transpose_b")}));
  REGATTA_ASSIGN_OR_RETURN(const TensorType rows,
                           CheckLayer(kLogitsMaxOp, inputs, attrs));
  return std::vector{rows};
}

Inferred InferSumExp(Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckAttrs(
      attrs,
      {Optional("transpose_b"), Optional("offset"), Optional("extent")}));
  REGATTA_ASSIGN_OR_RETURN(const TensorType rows,
                           CheckLayer(kLogitsSumExpOp, inputs, attrs));
  return std::vector{rows, rows};
}

Inferred InferGrad(Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(
      CheckAttrs(attrs, {List("wanted"), Optional("transpose_b"),
                         Optional("offset"), Optional("extent")}));
  REGATTA_RETURN_IF_ERROR(CheckList(attrs, "wanted", 3, 0));
  REGATTA_RETURN_IF_ERROR(CheckLayer(kLogitsGradOp, inputs, attrs).status());
  std::vector<TensorType> results;
  for (const size_t operand : WantedOperands(attrs)) {
    if (operand >= inputs.size()) return Refuse("there is no bias");
    results.push_back(inputs[operand]);
  }
  if (results.empty()) return Refuse("no gradient is wanted");
  return results;
}

Signature LayerSignature(std::string_view type, const OpView& op) {
  const bool is_gradient = type == kLogitsGradOp;
  Signature signature;
  const Sizes x = op.inputs[0].shape;
  FactorKind of_rows = FactorKind::kParallel;
  FactorKind of_classes =
      type == kLogitsMaxOp ? FactorKind::kMax : FactorKind::kSum;
  if (is_gradient) {
    const std::vector<size_t> wanted = WantedOperands(op.attrs);
    if (wanted.back() != 0) of_rows = FactorKind::kSum;
    if (wanted.front() != 0) of_classes = FactorKind::kParallel;
  }
  TensorFactors rows = AddFactors(signature, x.first(x.size() - 1), of_rows);
  const int hidden = signature.AddFactor(x.back(), FactorKind::kWhole);
  const int classes =
      signature.AddFactor(op.inputs[1].shape[ClassAxis(op.attrs)], of_classes);
  // The maximum needs no offset, but must be split as the sum is.
  signature.factors[classes].contiguous = true;
  signature.operands = {rows, {{hidden}, {hidden}}};
  signature.operands[0].push_back({hidden});
  signature.operands[1][ClassAxis(op.attrs)] = {classes};
  rows.emplace_back();
  signature.operands.resize(LogitsBiasOperand(type), rows);
  signature.operands.resize(op.inputs.size(), {{classes}});
  if (!is_gradient) {
    signature.results.assign(op.outputs.size(), rows);
    return signature;
  }
  for (const size_t operand : WantedOperands(op.attrs)) {
    signature.results.push_back(signature.operands[operand]);
  }
  return signature;
}

void Localize(const OpView& whole, const ShardView& shard, ir::Attrs& attrs) {
  const int axis = ClassAxis(attrs);
  const int64_t classes = whole.inputs[1].shape[axis];
  const int64_t own = shard.inputs[1].shape[axis];
  if (own == classes) return;
  const int64_t offset = own == 0 ? 0 : shard.input_offsets[1][axis];
  attrs.Set("offset", whole.attrs.Int("offset") + offset);
  attrs.Set("extent", std::max(whole.attrs.Int("extent"), classes));
}

// The two forward ops count half of their one product each.
int64_t Flops(std::string_view type, const OpView& op) {
  const int64_t product = MultiplyAddFlops(
      op.inputs[0].num_elements(), op.inputs[1].shape[ClassAxis(op.attrs)]);
  if (type != kLogitsGradOp) return product / 2;
  const Ints& wanted = op.attrs.IntList("wanted");
  return MultiplyAddFlops(product / 2, 1 + wanted[0] + wanted[1]);
}

// The operands in float64.
struct OutputLayer {
  OutputLayer(std::string_view type, const ir::Attrs& attrs, Inputs inputs)
      : is_transposed(attrs.Bool("transpose_b")),
        rows(NumElements(Sizes(inputs[0].shape()).first(inputs[0].rank() - 1))),
        hidden(inputs[0].shape().back()),
        classes(inputs[1].shape()[ClassAxis(attrs)]),
        x(inputs[0].ToDoubles()),
        weight(inputs[1].ToDoubles()),
        bias(inputs.size() > LogitsBiasOperand(type)
                 ? inputs.back().ToDoubles()
                 : std::vector<double>(classes)) {}

  int64_t InWeight(int64_t feature, int64_t column) const {
    return is_transposed ? column * hidden + feature
                         : feature * classes + column;
  }

  double Logit(int64_t row, int64_t column) const {
    double sum = bias[column];
    for (int64_t k = 0; k < hidden; ++k) {
      sum += x[row * hidden + k] * weight[InWeight(k, column)];
    }
    return sum;
  }

  bool is_transposed;
  int64_t rows;
  int64_t hidden;
  int64_t classes;
  std::vector<double> x;
  std::vector<double> weight;
  std::vector<double> bias;
};

void Store(const std::vector<double>& values, Tensor& result) {
  CopyAll(Tensor::FromDoubles(result.type(), values), result);
}

absl::Status EvaluateMax(const ir::Attrs& attrs, Inputs inputs,
                         Outputs outputs) {
  const OutputLayer layer(kLogitsMaxOp, attrs, inputs);
  std::vector<double> top(layer.rows, -INFINITY);
  for (int64_t row = 0; row < layer.rows; ++row) {
    for (int64_t column = 0; column < layer.classes; ++column) {
      top[row] = Max(top[row], layer.Logit(row, column));
    }
  }
  Store(top, outputs[0]);
  return absl::OkStatus();
}

absl::Status EvaluateSumExp(const ir::Attrs& attrs, Inputs inputs,
                            Outputs outputs) {
  const OutputLayer layer(kLogitsSumExpOp, attrs, inputs);
  const std::vector<double> top = inputs[kTop].ToDoubles();
  const std::vector<int64_t> labels = inputs[kLabels].ToInts();
  const int64_t extent = std::max(attrs.Int("extent"), layer.classes);
  std::vector<double> sums(layer.rows);
  std::vector<double> picked(layer.rows);
  for (int64_t row = 0; row < layer.rows; ++row) {
    if (labels[row] < 0 || labels[row] >= extent) {
      return Refuse("index ", labels[row],
                    " is out of range for an axis of size ", extent);
    }
    const int64_t label = labels[row] - attrs.Int("offset");
    for (int64_t column = 0; column < layer.classes; ++column) {
      const double logit = layer.Logit(row, column);
      sums[row] += std::exp(logit - top[row]);
      if (column == label) picked[row] = logit;
    }
  }
  Store(sums, outputs[0]);
  Store(picked, outputs[1]);
  return absl::OkStatus();
}

absl::Status EvaluateGrad(const ir::Attrs& attrs, Inputs inputs,
                          Outputs outputs) {
  const OutputLayer layer(kLogitsGradOp, attrs, inputs);
  const std::vector<double> top = inputs[kTop].ToDoubles();
  const std::vector<int64_t> labels = inputs[kLabels].ToInts();
  const std::vector<double> of_sum = inputs[kSumGradient].ToDoubles();
  const std::vector<double> of_picked = inputs[kPickedGradient].ToDoubles();
  std::vector<double> of_x(layer.x.size());
  std::vector<double> of_weight(layer.weight.size());
  std::vector<double> of_bias(layer.classes);
  for (int64_t row = 0; row < layer.rows; ++row) {
    const int64_t label = labels[row] - attrs.Int("offset");
    for (int64_t column = 0; column < layer.classes; ++column) {
      const double g =
          of_sum[row] * std::exp(layer.Logit(row, column) - top[row]) +
          (column == label ? of_picked[row] : 0);
      of_bias[column] += g;
      for (int64_t k = 0; k < layer.hidden; ++k) {
        const int64_t at = layer.InWeight(k, column);
        of_x[row * layer.hidden + k] += g * layer.weight[at];
        of_weight[at] += g * layer.x[row * layer.hidden + k];
      }
    }
  }
  Tensor* result = outputs.data();
  for (const size_t operand : WantedOperands(attrs)) {
    Store(operand == 0 ? of_x : operand == 1 ? of_weight : of_bias, *result++);
  }
  return absl::OkStatus();
}

void SumExpGradient(GradientContext& op) {
  if (op.Needs(kTop)) op.Add(kTop, -(op.gradient(0) * op.output(0)));
  const size_t bias = LogitsBiasOperand(kLogitsSumExpOp);
  const bool has_bias = op.num_inputs() > bias;
  const Ints wanted = {op.Needs(0), op.Needs(1), has_bias && op.Needs(bias)};
  const auto count = static_cast<int>(std::ranges::count(wanted, 1));
  if (count == 0) return;
  std::vector<Term> operands = {op.input(0),       op.input(1),
                                op.input(kLabels), op.input(kTop),
                                op.gradient(0),    op.gradient(1)};
  if (has_bias) operands.push_back(op.input(bias));
  ir::Attrs attrs = op.attrs();
  attrs.Set("wanted", wanted);
  const std::vector<Term> results =
      op.EmitMany(kLogitsGradOp, operands, std::move(attrs), count);
  auto result = results.begin();
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] != 0) op.Add(i == 2 ? bias : i, *result++);
  }
}

OpExample Example(std::string_view type, ExampleSource& source) {
  const DataType dtype = source.FloatType();
  const bool is_transposed = source.Bool();
  const bool has_bias = source.Bool();
  const int64_t classes = std::max<int64_t>(source.Size(), 1);
  Shape shape = source.RandomShape(1, 2, 12);
  shape.push_back(source.Size(5));
  Shape weight = {shape.back(), classes};
  if (is_transposed) std::swap(weight[0], weight[1]);
  const auto floats = [&](const Shape& of) {
    return source.Data({dtype, of}, -1, 1);
  };
  OpExample example{{floats(shape), floats(weight)},
                    {{"transpose_b", is_transposed}}};
  shape.back() = 1;
  for (size_t i = kLabels; i < LogitsBiasOperand(type); ++i) {
    example.inputs.push_back(i == kLabels
                                 ? source.Data({source.IndexType(), shape}, 0,
                                               static_cast<double>(classes - 1))
                                 : floats(shape));
  }
  if (has_bias) example.inputs.push_back(floats({classes}));
  if (type == kLogitsGradOp) {
    const int64_t bits = source.Int(1, has_bias ? 7 : 3);
    example.attrs.Set("wanted", Ints{bits & 1, bits >> 1 & 1, bits >> 2});
  }
  return example;
}

OpDef LayerOp(std::string_view type, const char* summary) {
  OpDef def{.type = std::string(type), .summary = summary};
  def.properties = {.precision = Precision::kHalf};
  def.signature = std::bind_front(LayerSignature, type);
  def.flops = std::bind_front(Flops, type);
  def.example = std::bind_front(Example, type);
  return def;
}

}  // namespace

std::vector<OpDef> LogitsOps() {
  OpDef max = LayerOp(kLogitsMaxOp, "Largest logit of an output layer");
  max.infer = InferMax;
  max.evaluate = EvaluateMax;

  OpDef sum = LayerOp(kLogitsSumExpOp,
                      "Sum of the logits' exponentials, and the label's logit");
  sum.infer = InferSumExp;
  sum.localize = Localize;
  sum.evaluate = EvaluateSumExp;
  sum.gradient = SumExpGradient;
  sum.properties.failure = Failure::kIndexOutOfRange;

  OpDef grad = LayerOp(kLogitsGradOp, "Gradients of logits_sum_exp");
  grad.infer = InferGrad;
  grad.localize = Localize;
  grad.evaluate = EvaluateGrad;
  return {max, sum, grad};
}

}  // namespace regatta::ops
