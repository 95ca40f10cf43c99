#include <algorithm>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "framework/base/half.h"
#include "framework/base/status_macros.h"
#include "ops/defs/arithmetic.h"
#include "ops/defs/checks.h"
#include "ops/defs/core_ops.h"
#include "ops/defs/example.h"
#include "ops/defs/gradient.h"
#include "ops/defs/other_factors.h"
#include "ops/defs/rows.h"
#include "ops/defs/signatures.h"

namespace regatta::ops {
namespace {

// A row that another rank owns.
constexpr int64_t kElsewhere = -1;

// The shape of what `indices` pick from `x`.
absl::StatusOr<Shape> PickedShape(Picks picks, const TensorType& x,
                                  const TensorType& indices, int64_t axis) {
  REGATTA_RETURN_IF_ERROR(CheckDataType(indices.dtype, Accepts::kIndices));
  REGATTA_RETURN_IF_ERROR(CheckAxis(axis, x));
  Shape shape = x.shape;
  if (picks == Picks::kRows) {
    shape.insert(shape.erase(shape.begin() + axis), indices.shape.begin(),
                 indices.shape.end());
    return shape;
  }
  if (indices.rank() == x.rank()) shape[axis] = indices.shape[axis];
  if (shape != indices.shape) {
    return Refuse("indices of shape ", ShapeToString(indices.shape),
                  " must match ", ShapeToString(x.shape), " except along axis ",
                  axis);
  }
  return shape;
}

// The indices as rows of an operand that has `size` of them, or kElsewhere.
absl::StatusOr<std::vector<int64_t>> LocalRows(const Tensor& indices,
                                               int64_t size,
                                               const ir::Attrs& attrs) {
  const int64_t extent = attrs.Int("extent") > 0 ? attrs.Int("extent") : size;
  const int64_t offset = attrs.Int("offset");
  const int64_t lowest = attrs.Bool("from_end") ? -extent : 0;
  std::vector<int64_t> rows = indices.ToInts();
  for (int64_t& row : rows) {
    if (row < lowest || row >= extent) {
      return Refuse("index ", row, " is out of range for an axis of size ",
                    extent);
    }
    row += (row < 0 ? extent : 0) - offset;
    if (row < 0 || row >= size) row = kElsewhere;
  }
  return rows;
}

// Visits each run of `count` picked elements, with its offset in operand 0 (or
// kElsewhere) and its offset among the picked elements.
absl::Status ForEachPick(
    Picks picks, const ir::Attrs& attrs, const Shape& x, const Tensor& indices,
    absl::FunctionRef<void(int64_t in_x, int64_t in_picked, int64_t count)>
        visit) {
  const int64_t axis = attrs.Int("axis");
  const AroundAxis dims(x, axis);
  REGATTA_ASSIGN_OR_RETURN(const std::vector<int64_t> rows,
                           LocalRows(indices, dims.size, attrs));
  if (rows.empty() || dims.inner == 0) return absl::OkStatus();
  const bool by_rows = picks == Picks::kRows;
  const int64_t places = by_rows ? std::ssize(rows) : indices.shape()[axis];
  const int64_t count = by_rows ? dims.inner : 1;
  int64_t picked = 0;
  for (int64_t o = 0; o < dims.outer; ++o) {
    for (int64_t place = 0; place < places; ++place) {
      for (int64_t i = 0; i < dims.inner; i += count, picked += count) {
        const int64_t row = rows[by_rows ? place : picked];
        visit(row == kElsewhere ? row : (o * dims.size + row) * dims.inner + i,
              picked, count);
      }
    }
  }
  return absl::OkStatus();
}

Signature PickSignature(Picks picks, const OpView& op, FactorKind kind) {
  const auto build =
      picks == Picks::kRows ? GatherSignature : GatherElementsSignature;
  return build(op.inputs[0].shape, op.inputs[1].shape,
               static_cast<int>(op.attrs.Int("axis")), kind);
}

// Operand 0, its indices, and the attributes that gathers and scatters share.
OpExample PickExample(Picks picks, ExampleSource& source, DataType dtype) {
  const Tensor x = source.Data({dtype, source.RandomShape(1, 3, 48)});
  const int64_t axis = source.Int(0, x.rank() - 1);
  const int64_t size = x.shape()[axis];
  Shape shape = x.shape();
  shape[axis] = size == 0 ? 0 : source.Size(7);
  if (picks == Picks::kRows && size > 0) shape = source.RandomShape(0, 2, 12);
  const bool from_end = source.Bool();
  const auto last = static_cast<double>(size - 1);
  return {{x, source.Data({source.IndexType(), shape}, from_end ? -last - 1 : 0,
                          last)},
          {{"axis", axis}, {"from_end", from_end}}};
}

absl::Status CheckExtent(int64_t size, const ir::Attrs& attrs) {
  const int64_t offset = attrs.Int("offset");
  const int64_t extent = attrs.Int("extent") != 0 ? attrs.Int("extent") : size;
  if (offset < 0 || extent < size || offset > extent - size) {
    return Refuse(size, " rows from offset ", offset, " are not among ",
                  extent);
  }
  return absl::OkStatus();
}

Inferred InferGather(Picks picks, Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckOperandCount(inputs, 2));
  REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {{"axis"},
                                             Optional("from_end"),
                                             Optional("offset"),
                                             Optional("extent")}));
  const int64_t axis = attrs.Int("axis");
  REGATTA_ASSIGN_OR_RETURN(Shape shape,
                           PickedShape(picks, inputs[0], inputs[1], axis));
  REGATTA_RETURN_IF_ERROR(CheckExtent(inputs[0].shape[axis], attrs));
  return OneResult(inputs[0].dtype, std::move(shape));
}

// One rank has each row, and the others give zero, or false.
FactorKind GatheredKind(DataType dtype) {
  if (!HasArithmetic(dtype)) return FactorKind::kWhole;
  return dtype == DataType::kBool ? FactorKind::kMax : FactorKind::kSum;
}

void LocalizeGather(const OpView& whole, const ShardView& shard,
                    ir::Attrs& attrs) {
  const int64_t axis = whole.attrs.Int("axis");
  const int64_t size = whole.inputs[0].shape[axis];
  const int64_t local_size = shard.inputs[0].shape[axis];
  if (local_size == size) return;
  const int64_t offset = local_size == 0 ? 0 : shard.input_offsets[0][axis];
  attrs.Set("offset", whole.attrs.Int("offset") + offset);
  attrs.Set("extent", std::max(whole.attrs.Int("extent"), size));
}

Term Iota(GradientContext& op, DataType dtype, const Shape& shape) {
  std::vector<int64_t> values(NumElements(shape));
  std::iota(values.begin(), values.end(), 0);
  return ConstantTerm(op, Tensor::FromInts({dtype, shape}, values));
}

// Adds g to the operand's elements that `indices` picked.
void AddPicked(GradientContext& op, std::string_view type, Term indices) {
  const int64_t axis = op.attrs().Int("axis");
  op.Add(0, op.Emit(type, {indices, op.gradient()},
                    {{"axis", axis},
                     {"from_end", op.attrs().Bool("from_end")},
                     {"size", op.input(0).shape()[axis]}}));
}

void GatherGradient(GradientContext& op) {
  AddPicked(op, "gather_grad", op.input(1));
}

// One pick from each line, as of a label, is a comparison. That fuses with the
// rest of a cross-entropy's gradient, where a scatter would take its own pass.
void GatherElementsGradient(GradientContext& op) {
  const int64_t axis = op.attrs().Int("axis");
  const int64_t size = op.input(0).shape()[axis];
  Term index = op.input(1);
  if (index.shape()[axis] != 1 || size > std::numeric_limits<int32_t>::max()) {
    AddPicked(op, "gather_elements_grad", index);
    return;
  }
  Shape line(index.rank() - axis, 1);
  line[0] = size;
  index = CastTerm(index, DataType::kInt32);
  if (op.attrs().Bool("from_end")) {
    const Term is_negative = Apply("less", index, 0);
    index = SelectTerm(is_negative, index + static_cast<double>(size), index);
  }
  const Term picked = Apply("equal", Iota(op, DataType::kInt32, line), index);
  op.Add(0, SelectTerm(picked, op.gradient(), 0));
}

OpDef Gather(const char* type, const char* summary, Picks picks) {
  OpDef def{.type = type, .summary = summary};
  def.properties = {.kind = OpKind::kGather,
                    .picks = picks,
                    .precision = Precision::kFollows,
                    .operations = 1,
                    .failure = Failure::kIndexOutOfRange};
  def.gradient =
      picks == Picks::kRows ? GatherGradient : GatherElementsGradient;
  def.infer = std::bind_front(InferGather, picks);
  def.signature = [picks](const OpView& op) {
    const DataType dtype = op.inputs[0].dtype;
    Signature signature = PickSignature(picks, op, GatheredKind(dtype));
    signature.linear = MovementLinearity(dtype, {0});
    return signature;
  };
  def.localize = LocalizeGather;
  def.evaluate = [picks](const ir::Attrs& attrs, Inputs inputs,
                         Outputs outputs) {
    const int64_t bytes = SizeOf(inputs[0].dtype());
    return ForEachPick(picks, attrs, inputs[0].shape(), inputs[1],
                       [&](int64_t from, int64_t to, int64_t count) {
                         std::byte* target = outputs[0].bytes() + to * bytes;
                         if (from == kElsewhere) {
                           std::memset(target, 0, count * bytes);
                         } else {
                           std::memcpy(target, inputs[0].bytes() + from * bytes,
                                       count * bytes);
                         }
                       });
  };
  def.example = [picks](ExampleSource& source) {
    return PickExample(picks, source, source.AnyType());
  };
  return def;
}

// How an update meets the element that it lands on. Null for an unknown mode.
template <typename W>
auto Combiner(std::string_view mode) -> W (*)(W, W) {
  if (mode == "overwrite") return [](W, W update) { return update; };
  if (mode == "add") return Add;
  if (mode == "mul") return Multiply;
  if (mode == "max") return Max<W>;
  if (mode == "min") return Min<W>;
  return nullptr;
}

Inferred InferScatter(Picks picks, Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckOperandCount(inputs, 3));
  REGATTA_RETURN_IF_ERROR(CheckAttrs(
      attrs,
      {{"axis"}, {"mode", ir::Attr::Kind::kString}, Optional("from_end")}));
  const std::string& mode = attrs.String("mode");
  if (Combiner<double>(mode) == nullptr) {
    return Refuse("mode '", mode, "' is not overwrite, add, mul, max or min");
  }
  REGATTA_RETURN_IF_ERROR(CheckOperands({inputs[0], inputs[2]}, 2,
                                        mode == "add" || mode == "mul"
                                            ? Accepts::kNumbers
                                            : Accepts::kComputable));
  REGATTA_ASSIGN_OR_RETURN(
      const Shape shape,
      PickedShape(picks, inputs[0], inputs[1], attrs.Int("axis")));
  REGATTA_RETURN_IF_ERROR(CheckOperandShape("the updates", inputs[2], shape));
  return OneResult(inputs[0].dtype, inputs[0].shape);
}

// A gather backwards. Any update may land anywhere on the axis, so the axis and
// the indices along it are whole.
Signature ScatterSignature(Picks picks, const OpView& op) {
  Signature signature = PickSignature(picks, op, FactorKind::kWhole);
  for (size_t factor = op.inputs[0].rank(); factor < signature.factors.size();
       ++factor) {
    signature.factors[factor].kind = FactorKind::kWhole;
  }
  signature.operands.push_back(signature.results[0]);
  signature.results[0] = signature.operands[0];
  const std::string& mode = op.attrs.String("mode");
  if (mode == "overwrite") {
    signature.linear = MovementLinearity(op.inputs[0].dtype, {0, 2});
  }
  if (mode == "add") signature.linear = {{Reduction::kSum, {0, 2}}};
  if (mode == "max") signature.linear = {{Reduction::kMax, {0, 2}}};
  if (mode == "min") signature.linear = {{Reduction::kMin, {0, 2}}};
  return signature;
}

absl::Status EvaluateScatter(Picks picks, const ir::Attrs& attrs, Inputs inputs,
                             Outputs outputs) {
  Tensor& result = outputs[0];
  CopyAll(inputs[0], result);
  return VisitDataType(result.dtype(), [&]<typename T>(T) {
    const auto combine = Combiner<Wide<T>>(attrs.String("mode"));
    return ForEachPick(picks, attrs, result.shape(), inputs[1],
                       [&](int64_t to, int64_t from, int64_t count) {
                         T* target = result.data<T>() + to;
                         const T* updates = inputs[2].data<T>() + from;
                         for (int64_t i = 0; i < count; ++i) {
                           target[i] =
                               static_cast<T>(combine(target[i], updates[i]));
                         }
                       });
  });
}

// The places that a scatter writes.
class Places {
 public:
  Places(GradientContext& op, bool by_rows) : op_(op), by_rows_(by_rows) {}

  Term Read(Term x) const {
    return op_.Emit(by_rows_ ? "gather" : "gather_elements", {x, op_.input(1)},
                    {{"axis", op_.attrs().Int("axis")},
                     {"from_end", op_.attrs().Bool("from_end")}});
  }

  Term Write(const char* mode, Term x, Term updates) const {
    ir::Attrs attrs = op_.attrs();
    attrs.Set("mode", mode);
    return op_.Emit(by_rows_ ? "scatter" : "scatter_elements",
                    {BroadcastTerm(x, op_.input(0).shape()), op_.input(1),
                     BroadcastTerm(updates, op_.input(2).shape())},
                    attrs);
  }

  // For each update, whether no later one replaces it.
  Term Survivors() const {
    const Shape& indices = op_.input(1).shape();
    const int64_t axis = op_.attrs().Int("axis");
    Shape shape = by_rows_ ? indices : Shape{indices[axis]};
    shape.resize(op_.input(2).rank() - axis, 1);
    const Term order = Iota(op_, DataType::kInt64, shape);
    return Apply("equal", Read(Write("overwrite", order.Like(0), order)),
                 order);
  }

 private:
  GradientContext& op_;
  bool by_rows_;
};

void ScatterProductGradient(GradientContext& op, const Places& places) {
  const Term x = op.input(0);
  const Term updates = op.input(2);
  const Term nonzero = WithoutZero(x);
  const Term product = places.Write("mul", nonzero, WithoutZero(updates));
  const Term own_zeros = CountZero(x);
  const Term zeros = places.Write("add", own_zeros, CountZero(updates));
  op.Add(0, op.gradient() * OtherFactors(x, product, zeros));
  const Term read = places.Read(product);
  const Term others = OtherFactors(updates, read, places.Read(zeros));
  op.Add(2, places.Read(op.gradient()) * others);
}

void ScatterExtremeGradient(GradientContext& op, const Places& places) {
  const Term stays = Apply("equal", op.input(0), op.output());
  const Term wins = Apply("equal", op.input(2), places.Read(op.output()));
  const Term g = Widened(op.gradient());
  const Term stayed = CastTerm(stays, g.dtype());
  const Term share = g / places.Write("add", stayed, CastTerm(wins, g.dtype()));
  op.Add(0, SelectTerm(stays, share, 0));
  op.Add(2, SelectTerm(wins, places.Read(share), 0));
}

template <bool kByRows>
void ScatterGradient(GradientContext& op) {
  const Places places(op, kByRows);
  const std::string& mode = op.attrs().String("mode");
  const Term g = op.gradient();
  if (mode == "add") {
    op.Add(0, g);
    op.Add(2, places.Read(g));
  } else if (mode == "overwrite") {
    op.Add(0, places.Write("overwrite", g, g.Like(0)));
    if (!op.Needs(2)) return;
    const Term survives = places.Survivors();
    op.Add(2, SelectTerm(survives, places.Read(g), 0));
  } else if (mode == "mul") {
    ScatterProductGradient(op, places);
  } else {
    ScatterExtremeGradient(op, places);
  }
}

OpDef Scatter(const char* type, const char* summary, Picks picks) {
  OpDef def{.type = type, .summary = summary};
  def.properties = {.picks = picks,
                    .precision = Precision::kFollows,
                    .failure = Failure::kIndexOutOfRange};
  def.gradient =
      picks == Picks::kRows ? ScatterGradient<true> : ScatterGradient<false>;
  def.infer = std::bind_front(InferScatter, picks);
  def.signature = std::bind_front(ScatterSignature, picks);
  def.evaluate = std::bind_front(EvaluateScatter, picks);
  def.example = [picks](ExampleSource& source) {
    const std::string mode = source.Pick(
        {"overwrite", "overwrite", "add", "add", "mul", "max", "min"});
    const DataType dtype =
        mode == "add" || mode == "mul" ? source.NumberType() : source.AnyType();
    OpExample example = PickExample(picks, source, dtype);
    example.attrs.Set("mode", mode);
    const Shape shape =
        *PickedShape(picks, example.inputs[0].type(), example.inputs[1].type(),
                     example.attrs.Int("axis"));
    example.inputs.push_back(source.Data({dtype, shape}, -2, 2));
    return example;
  };
  return def;
}

Inferred InferGatherGrad(Picks picks, Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckOperandCount(inputs, 2));
  REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {{"axis"},
                                             {"size"},
                                             Optional("from_end"),
                                             Optional("offset"),
                                             Optional("extent")}));
  TensorType table = inputs[1];
  REGATTA_RETURN_IF_ERROR(CheckDataType(table.dtype, Accepts::kFloats));
  const int64_t axis = attrs.Int("axis");
  const int64_t picked = picks == Picks::kRows ? inputs[0].rank() : 1;
  if (axis < 0 || axis > table.rank() - picked) {
    return Refuse(table.ToString(), " is not what was picked along ", axis);
  }
  const auto first = table.shape.begin() + axis;
  table.shape.insert(table.shape.erase(first, first + picked),
                     attrs.Int("size"));
  REGATTA_RETURN_IF_ERROR(CheckShape(table.shape));
  REGATTA_RETURN_IF_ERROR(CheckExtent(attrs.Int("size"), attrs));
  REGATTA_ASSIGN_OR_RETURN(const Shape shape,
                           PickedShape(picks, table, inputs[0], axis));
  REGATTA_RETURN_IF_ERROR(CheckOperandShape("g", inputs[1], shape));
  return OneResult(table.dtype, table.shape);
}

// The gather's factors. A split of the indices leaves a partial sum.
Signature GatherGradSignature(Picks picks, const OpView& op) {
  const TensorType operands[] = {op.outputs[0], op.inputs[0]};
  Signature signature =
      PickSignature(picks, {operands, {}, op.attrs}, FactorKind::kParallel);
  for (size_t factor = op.outputs[0].rank(); factor < signature.factors.size();
       ++factor) {
    signature.factors[factor].kind = FactorKind::kSum;
  }
  std::swap(signature.operands[0], signature.results[0]);
  std::swap(signature.operands[0], signature.operands[1]);
  signature.linear = {{Reduction::kSum, {1}}};
  return signature;
}

absl::Status EvaluateGatherGrad(Picks picks, const ir::Attrs& attrs,
                                Inputs inputs, Outputs outputs) {
  Tensor& result = outputs[0];
  std::fill_n(result.bytes(), result.byte_size(), std::byte{0});
  return ForEachPick(picks, attrs, result.shape(), inputs[0],
                     [&](int64_t to, int64_t from, int64_t count) {
                       if (to == kElsewhere) return;
                       VisitFloatType(result.dtype(), [&]<typename T>(T) {
                         T* target = result.data<T>() + to;
                         const T* g = inputs[1].data<T>() + from;
                         for (int64_t i = 0; i < count; ++i) target[i] += g[i];
                       });
                     });
}

OpDef GatherGrad(const char* type, const char* summary, Picks picks) {
  OpDef def{.type = type, .summary = summary};
  def.properties = {.operations = 1, .failure = Failure::kIndexOutOfRange};
  def.infer = std::bind_front(InferGatherGrad, picks);
  def.signature = std::bind_front(GatherGradSignature, picks);
  def.localize = [](const OpView& whole, const ShardView& shard,
                    ir::Attrs& attrs) {
    LocalizeGather(
        {whole.outputs, {}, whole.attrs},
        {.inputs = shard.outputs, .input_offsets = shard.output_offsets},
        attrs);
    attrs.Set("size", shard.outputs[0].shape[whole.attrs.Int("axis")]);
  };
  def.evaluate = std::bind_front(EvaluateGatherGrad, picks);
  def.example = [picks](ExampleSource& source) {
    auto [operands, attrs] = PickExample(picks, source, source.FloatType());
    const TensorType& table = operands[0].type();
    const int64_t axis = attrs.Int("axis");
    attrs.Set("size", table.shape[axis]);
    const Shape shape = *PickedShape(picks, table, operands[1].type(), axis);
    return OpExample{{operands[1], source.Data({table.dtype, shape})}, attrs};
  };
  return def;
}

}  // namespace

// An index outside [0, size) fails the run. With `from_end`, one in [-size, 0)
// counts from the end.
//
// gather(table, indices; axis, [from_end], [offset], [extent])
//   The result is table.shape[:axis] + indices.shape + table.shape[axis+1:].
// gather_elements(x, indices; axis, [from_end], [offset], [extent])
//   For axis 1, result[i,j,k] = x[i, indices[i,j,k], k]. The operands have the
//   same shape except along the axis.
//
// Only `localize` sets `offset` and `extent`. If `extent` is not 0, operand 0
// is the rows from `offset` on of `extent` rows in all. Indices refer to all
// the rows, and those that are elsewhere give zero.
//
// scatter(x, indices, updates; axis, mode, [from_end])
// scatter_elements(x, indices, updates; axis, mode, [from_end])
//   A copy of x. `updates` has the shape that gather (or gather_elements) of x
//   and `indices` would have, and goes to where that would read, in row-major
//   order. `mode` is "overwrite" (the last one wins), "add", "mul", "max" or
//   "min".
//
// gather_grad(indices, g; axis, size, [from_end], [offset], [extent])
// gather_elements_grad(indices, g; axis, size, [from_end], [offset], [extent])
//   Zeros shaped as the table, which has `size` rows along the axis, with g
//   added where the gather read. `offset` and `extent` are as for gather: an
//   index of a row that is elsewhere adds nothing.
std::vector<OpDef> IndexOps() {
  return {
      Gather("gather", "Picks rows by index", Picks::kRows),
      Gather("gather_elements", "Picks elements by index", Picks::kElements),
      Scatter("scatter", "Updates rows by index", Picks::kRows),
      Scatter("scatter_elements", "Updates elements by index",
              Picks::kElements),
      GatherGrad("gather_grad", "Gradient of gather", Picks::kRows),
      GatherGrad("gather_elements_grad", "Gradient of gather_elements",
                 Picks::kElements),
  };
}

}  // namespace regatta::ops
