#include <numeric>
#include <utility>

#include "framework/base/status_macros.h"
#include "ops/defs/checks.h"
#include "ops/defs/core_ops.h"
#include "ops/defs/example.h"
#include "ops/defs/gradient.h"
#include "ops/defs/rows.h"
#include "ops/defs/signatures.h"

namespace regatta::ops {
namespace {

using Kind = ir::Attr::Kind;

// Adds that the op only moves the elements of all its operands.
Signature Moving(const OpView& op, Signature signature) {
  std::vector<int> operands(op.inputs.size());
  std::iota(operands.begin(), operands.end(), 0);
  signature.linear = MovementLinearity(op.outputs[0].dtype, operands);
  return signature;
}

Strided Dense(const Tensor& tensor) {
  return {tensor, RowMajorStrides(tensor.shape())};
}

// Goes through `tensor` from the index `starts`.
Strided From(const Tensor& tensor, const Ints& starts) {
  Strided strided = Dense(tensor);
  strided.offset = std::inner_product(starts.begin(), starts.end(),
                                      strided.strides.begin(), int64_t{0});
  return strided;
}

void LocalizeShape(const OpView&, const ShardView& shard, ir::Attrs& attrs) {
  attrs.Set("shape", shard.outputs[0].shape);
}

OpDef Constant() {
  OpDef def{.type = "constant", .summary = "A fixed tensor"};
  def.properties = {.kind = OpKind::kConstant, .operations = 0};
  def.infer = [](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_RETURN_IF_ERROR(CheckOperandCount(inputs, 0));
    REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {{"value", Kind::kTensor}}));
    const Tensor& value = attrs.Literal("value");
    return OneResult(value.dtype(), value.shape());
  };
  def.evaluate = [](const ir::Attrs& attrs, Inputs, Outputs outputs) {
    CopyAll(attrs.Literal("value"), outputs[0]);
    return absl::OkStatus();
  };
  def.example = [](ExampleSource& source) {
    return OpExample{
        {},
        {{"value", source.Data({source.AnyType(), source.RandomShape(0, 3)})}}};
  };
  return def;
}

// Multiplies neighbouring `sizes` together at random.
Shape Regrouped(ExampleSource& source, const Shape& sizes) {
  Shape shape;
  for (int64_t size : sizes) {
    if (!shape.empty() && source.Bool()) {
      shape.back() *= size;
    } else {
      shape.push_back(size);
    }
  }
  if (source.OneIn(4)) {
    shape.insert(shape.begin() + source.Int(0, std::ssize(shape)), 1);
  }
  return shape;
}

OpExample ReshapeExample(ExampleSource& source) {
  const Shape sizes = source.RandomShape(0, 4, 360);
  Shape other = sizes;
  if (source.Bool()) {
    other = source.Permutation(static_cast<int>(sizes.size()));
    for (int64_t& entry : other) entry = sizes[entry];
  }
  return {{source.Data({source.AnyType(), Regrouped(source, sizes)})},
          {{"shape", Regrouped(source, other)}}};
}

void ReshapeGradient(GradientContext& op) {
  op.Add(0, ReshapeTerm(op.gradient(), op.input(0).shape()));
}

OpDef Reshape() {
  OpDef def{.type = "reshape", .summary = "The same elements in another shape"};
  def.properties = {.kind = OpKind::kAlias,
                    .precision = Precision::kFollows,
                    .sensitivity = Sensitivity::kSmooth,
                    .operations = 0,
                    .is_monotonic = true,
                    .is_regular = true};
  def.gradient = ReshapeGradient;
  def.infer = [](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_RETURN_IF_ERROR(CheckOperandCount(inputs, 1));
    REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {List("shape")}));
    const Shape& shape = attrs.IntList("shape");
    REGATTA_RETURN_IF_ERROR(CheckShape(shape));
    if (NumElements(shape) != inputs[0].num_elements()) {
      return Refuse("cannot reshape ", ShapeToString(inputs[0].shape), " to ",
                    ShapeToString(shape));
    }
    return OneResult(inputs[0].dtype, shape);
  };
  def.signature = [](const OpView& op) {
    return Moving(op,
                  ReshapeSignature(op.inputs[0].shape, op.outputs[0].shape));
  };
  def.localize = LocalizeShape;
  def.evaluate = [](const ir::Attrs&, Inputs inputs, Outputs outputs) {
    CopyAll(inputs[0], outputs[0]);
    return absl::OkStatus();
  };
  def.example = ReshapeExample;
  return def;
}

Ints Permuted(const Ints& values, const Ints& perm) {
  Ints permuted;
  for (int64_t dim : perm) permuted.push_back(values[dim]);
  return permuted;
}

void TransposeGradient(GradientContext& op) {
  const Ints& perm = op.attrs().IntList("perm");
  Ints inverse(perm.size());
  for (int64_t dim = 0; dim < std::ssize(perm); ++dim) inverse[perm[dim]] = dim;
  op.Add(0, op.Emit("transpose", {op.gradient()}, {{"perm", inverse}}));
}

OpDef Transpose() {
  OpDef def{.type = "transpose", .summary = "Reorders the dimensions"};
  def.properties = {.kind = OpKind::kView,
                    .precision = Precision::kFollows,
                    .sensitivity = Sensitivity::kSmooth,
                    .operations = 0,
                    .is_monotonic = true};
  def.gradient = TransposeGradient;
  def.infer = [](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_RETURN_IF_ERROR(CheckOperandCount(inputs, 1));
    REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {List("perm")}));
    REGATTA_RETURN_IF_ERROR(CheckList(attrs, "perm", inputs[0].rank(), 0));
    const Ints& perm = attrs.IntList("perm");
    REGATTA_RETURN_IF_ERROR(CheckAxes(perm, inputs[0]));
    return OneResult(inputs[0].dtype, Permuted(inputs[0].shape, perm));
  };
  def.signature = [](const OpView& op) {
    return Moving(
        op, TransposeSignature(op.inputs[0].shape, op.attrs.IntList("perm")));
  };
  def.evaluate = [](const ir::Attrs& attrs, Inputs inputs, Outputs outputs) {
    const Ints strides =
        Permuted(RowMajorStrides(inputs[0].shape()), attrs.IntList("perm"));
    CopyStrided(outputs[0].shape(), Dense(outputs[0]), {inputs[0], strides});
    return absl::OkStatus();
  };
  def.example = [](ExampleSource& source) {
    const Tensor x = source.Data({source.AnyType(), source.RandomShape(0, 4)});
    return OpExample{{x}, {{"perm", source.Permutation(x.rank())}}};
  };
  return def;
}

void BroadcastGradient(GradientContext& op) { op.Add(0, op.gradient()); }

OpDef BroadcastOp() {
  OpDef def{.type = "broadcast", .summary = "Repeats along new dimensions"};
  def.properties = {.kind = OpKind::kView,
                    .precision = Precision::kFollows,
                    .operations = 0,
                    .is_monotonic = true,
                    .is_regular = true};
  def.gradient = BroadcastGradient;
  def.infer = [](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_RETURN_IF_ERROR(CheckOperandCount(inputs, 1));
    REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {List("shape")}));
    const Shape& shape = attrs.IntList("shape");
    if (BroadcastShapes({inputs[0].shape, shape}) != shape) {
      return Refuse("cannot broadcast ", ShapeToString(inputs[0].shape), " to ",
                    ShapeToString(shape));
    }
    return OneResult(inputs[0].dtype, shape);
  };
  def.signature = [](const OpView& op) {
    return Moving(
        op, ElementwiseSignature({op.inputs[0].shape}, op.outputs[0].shape));
  };
  def.localize = LocalizeShape;
  def.evaluate = [](const ir::Attrs&, Inputs inputs, Outputs outputs) {
    CopyStrided(outputs[0].shape(), Dense(outputs[0]),
                Broadcast(inputs[0], outputs[0].rank()));
    return absl::OkStatus();
  };
  def.example = [](ExampleSource& source) {
    const Shape full = source.RandomShape(0, 4);
    const int64_t missing = source.Bool() ? 0 : source.Int(0, std::ssize(full));
    Shape shape(full.begin() + missing, full.end());
    for (int64_t& size : shape) {
      if (source.Bool()) size = 1;
    }
    return OpExample{{source.Data({source.AnyType(), shape})},
                     {{"shape", full}}};
  };
  return def;
}

Inferred InferSlice(Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckOperandCount(inputs, 1));
  REGATTA_RETURN_IF_ERROR(
      CheckAttrs(attrs, {List("starts"), List("sizes"), List("steps")}));
  const Shape& shape = inputs[0].shape;
  REGATTA_RETURN_IF_ERROR(CheckList(attrs, "starts", shape.size(), 0));
  REGATTA_RETURN_IF_ERROR(CheckList(attrs, "sizes", shape.size(), 0));
  REGATTA_RETURN_IF_ERROR(CheckList(attrs, "steps", shape.size(), 1));
  const Ints& sizes = attrs.IntList("sizes");
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const int64_t start = attrs.IntList("starts")[dim];
    const int64_t step = attrs.IntList("steps")[dim];
    if (start > shape[dim] ||
        sizes[dim] > (shape[dim] - start + step - 1) / step) {
      return Refuse("dimension ", dim, " of ", ShapeToString(shape),
                    " does not have ", sizes[dim], " elements from ", start,
                    " in steps of ", step);
    }
  }
  return OneResult(inputs[0].dtype, sizes);
}

// The shard has as many blocks as the whole, but shorter ones.
void LocalizeSlice(const OpView& whole, const ShardView& shard,
                   ir::Attrs& attrs) {
  const Shape& shape = whole.inputs[0].shape;
  Ints starts = whole.attrs.IntList("starts");
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const int64_t block =
        SliceBlock(shape[dim], starts[dim], whole.outputs[0].shape[dim],
                   whole.attrs.IntList("steps")[dim]);
    if (block == 1) continue;
    const int64_t blocks = shape[dim] / block;
    starts[dim] = starts[dim] / block * (shard.inputs[0].shape[dim] / blocks);
  }
  attrs.Set("starts", std::move(starts));
  attrs.Set("sizes", shard.outputs[0].shape);
}

OpExample SliceExample(ExampleSource& source) {
  const Shape shape = source.RandomShape(0, 3, 360);
  Ints starts(shape.size(), 0);
  Ints sizes = shape;
  Ints steps(shape.size(), 1);
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (source.OneIn(3) || shape[dim] == 0) continue;
    const int64_t block = std::gcd(shape[dim], source.Pick({1, 2, 3, 4, 6}));
    const int64_t blocks = shape[dim] / block;
    const int64_t first = source.Int(0, blocks - 1);
    const int64_t count = source.OneIn(20) ? 0 : source.Int(1, blocks - first);
    if (source.OneIn(5)) steps[dim] = source.Int(2, 3);
    starts[dim] = first * block;
    sizes[dim] = (count * block + steps[dim] - 1) / steps[dim];
  }
  return {{source.Data({source.AnyType(), shape})},
          {{"starts", starts}, {"sizes", sizes}, {"steps", steps}}};
}

// Puts `step` - 1 zeros between neighbours.
Term Spread(Term x, int64_t axis, int64_t step) {
  if (step == 1 || axis >= x.rank() || x.shape()[axis] == 1) return x;
  Shape shape = x.shape();
  Shape columns = shape;
  columns.insert(columns.begin() + axis + 1, 1);
  shape[axis] *= step;
  const Term spread = ReshapeTerm(
      PadTerm(ReshapeTerm(x, columns), axis + 1, 0, step - 1), shape);
  return SliceTerm(spread, axis, 0, shape[axis] - step + 1);
}

// The last axis that it cuts is left open, for the slices beside it to fill.
void SliceGradient(GradientContext& op) {
  const Shape& whole = op.input(0).shape();
  const Ints& starts = op.attrs().IntList("starts");
  Term part = op.gradient();
  int64_t open = -1;
  for (int64_t axis = 0; axis < std::ssize(whole); ++axis) {
    if (op.output().shape()[axis] == whole[axis]) continue;
    if (open >= 0 && open < part.rank()) {
      part = PadTerm(part, open, starts[open],
                     whole[open] - starts[open] - part.shape()[open]);
    }
    part = Spread(part, axis, op.attrs().IntList("steps")[axis]);
    open = axis;
  }
  open < 0 ? op.Add(0, part) : op.AddPart(0, open, starts[open], part);
}

OpDef Slice() {
  OpDef def{.type = "slice", .summary = "Evenly spaced elements"};
  def.properties = {.kind = OpKind::kView,
                    .precision = Precision::kFollows,
                    .operations = 0,
                    .is_monotonic = true};
  def.gradient = SliceGradient;
  def.infer = InferSlice;
  def.signature = [](const OpView& op) {
    return Moving(
        op, SliceSignature(op.inputs[0].shape, op.attrs.IntList("starts"),
                           op.outputs[0].shape, op.attrs.IntList("steps")));
  };
  def.localize = LocalizeSlice;
  def.evaluate = [](const ir::Attrs& attrs, Inputs inputs, Outputs outputs) {
    const Shape& sizes = outputs[0].shape();
    Strided from = From(inputs[0], attrs.IntList("starts"));
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      // A step that is never taken may be large enough to overflow.
      if (sizes[dim] > 1) from.strides[dim] *= attrs.IntList("steps")[dim];
    }
    CopyStrided(sizes, Dense(outputs[0]), from);
    return absl::OkStatus();
  };
  def.example = SliceExample;
  return def;
}

Inferred InferConcat(Types inputs, const ir::Attrs& attrs) {
  if (inputs.empty()) return Refuse("takes at least one operand");
  REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {{"axis"}}));
  const int64_t axis = attrs.Int("axis");
  REGATTA_RETURN_IF_ERROR(CheckAxis(axis, inputs[0]));
  Shape shape = inputs[0].shape;
  for (const TensorType& input : inputs.subspan(1)) {
    REGATTA_RETURN_IF_ERROR(CheckSameDataType(inputs[0], input));
    Shape others = input.shape;
    if (others.size() == shape.size()) others[axis] = shape[axis];
    if (others != shape) {
      return Refuse("cannot join ", ShapeToString(inputs[0].shape), " and ",
                    ShapeToString(input.shape), " along axis ", axis);
    }
    shape[axis] += input.shape[axis];
    REGATTA_RETURN_IF_ERROR(CheckShape(shape));
  }
  return OneResult(inputs[0].dtype, shape);
}

void ConcatGradient(GradientContext& op) {
  const int64_t axis = op.attrs().Int("axis");
  int64_t start = 0;
  for (size_t index = 0; index < op.num_inputs(); ++index) {
    const int64_t size = op.input(index).shape()[axis];
    if (op.Needs(index)) {
      op.Add(index, SliceTerm(op.gradient(), axis, start, size));
    }
    start += size;
  }
}

OpDef Concat() {
  OpDef def{.type = "concat", .summary = "Joins tensors along an axis"};
  def.properties = {.kind = OpKind::kJoin,
                    .precision = Precision::kFollows,
                    .operations = 1,
                    .is_monotonic = true};
  def.gradient = ConcatGradient;
  def.infer = InferConcat;
  def.signature = [](const OpView& op) {
    const auto axis = static_cast<int>(op.attrs.Int("axis"));
    return Moving(op, ConcatSignature(ShapesOf(op.inputs), axis));
  };
  def.evaluate = [](const ir::Attrs& attrs, Inputs inputs, Outputs outputs) {
    const int64_t axis = attrs.Int("axis");
    Strided to = Dense(outputs[0]);
    for (const Tensor& input : inputs) {
      CopyStrided(input.shape(), to, Dense(input));
      to.offset += input.shape()[axis] * to.strides[axis];
    }
    return absl::OkStatus();
  };
  def.example = [](ExampleSource& source) {
    TensorType type{source.AnyType(), source.RandomShape(1, 3, 24)};
    const int64_t axis = source.Int(0, type.rank() - 1);
    const int64_t block = source.Int(1, 4);
    OpExample example{{}, {{"axis", axis}}};
    for (int64_t count = source.Int(1, 3); count > 0; --count) {
      type.shape[axis] = block * source.Size(3);
      example.inputs.push_back(source.Data(type));
    }
    return example;
  };
  return def;
}

Inferred InferPad(Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 1, Accepts::kComputable));
  REGATTA_RETURN_IF_ERROR(CheckAttrs(
      attrs, {List("before"), List("after"), Optional("value", Kind::kFloat)}));
  Shape shape = inputs[0].shape;
  for (const char* side : {"before", "after"}) {
    REGATTA_RETURN_IF_ERROR(CheckList(attrs, side, shape.size(), 0));
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      shape[dim] += attrs.IntList(side)[dim];
    }
  }
  return OneResult(inputs[0].dtype, shape);
}

Signature PadSignature(const OpView& op) {
  const Shape& from = op.inputs[0].shape;
  const Shape& to = op.outputs[0].shape;
  Ints padded;
  for (int dim = 0; dim < std::ssize(from); ++dim) {
    if (from[dim] != to[dim]) padded.push_back(dim);
  }
  Signature signature = Moving(op, WholeAlongSignature({from}, {to}, padded));
  if (op.attrs.Float("value") != 0) {
    // Each rank would add the padding again.
    std::erase(signature.linear, Linearity{Reduction::kSum, {0}});
  }
  return signature;
}

Tensor PadValue(const ir::Attrs& attrs, DataType dtype) {
  const ir::Attr* value = attrs.Find("value");
  const Tensor exact =
      value != nullptr && value->kind() == Kind::kFloat
          ? Tensor::Full({DataType::kFloat64, {}}, value->AsFloat())
          : Tensor::FromInts({DataType::kInt64, {}}, {attrs.Int("value")});
  Tensor converted({dtype, {}});
  ConvertAll(exact, converted);
  return converted;
}

void PadGradient(GradientContext& op) {
  const Shape& shape = op.input(0).shape();
  op.Add(0, op.Emit("slice", {op.gradient()},
                    {{"starts", op.attrs().IntList("before")},
                     {"sizes", shape},
                     {"steps", Ints(shape.size(), 1)}}));
}

OpDef Pad() {
  OpDef def{.type = "pad", .summary = "Surrounds with a constant"};
  def.properties = {
      .kind = OpKind::kJoin, .precision = Precision::kFollows, .operations = 1};
  def.gradient = PadGradient;
  def.infer = InferPad;
  def.signature = PadSignature;
  def.evaluate = [](const ir::Attrs& attrs, Inputs inputs, Outputs outputs) {
    const Tensor& result = outputs[0];
    const Tensor value = PadValue(attrs, result.dtype());
    CopyStrided(result.shape(), Dense(result), Broadcast(value, result.rank()));
    CopyStrided(inputs[0].shape(), From(result, attrs.IntList("before")),
                Dense(inputs[0]));
    return absl::OkStatus();
  };
  def.example = [](ExampleSource& source) {
    const Tensor x =
        source.Data({source.AnyType(), source.RandomShape(0, 3, 48)});
    Ints before(x.rank(), 0);
    Ints after(x.rank(), 0);
    for (int dim = 0; dim < x.rank(); ++dim) {
      if (source.Bool()) continue;
      before[dim] = source.Int(0, 2);
      after[dim] = source.Int(0, 2);
    }
    return OpExample{{x},
                     {{"before", before},
                      {"after", after},
                      {"value", source.Pick({0.0, 0.0, 2.5, -1.0})}}};
  };
  return def;
}

}  // namespace

// These move elements of any dtype.
//
// constant(; value)             `value` is a Tensor
// reshape(x; shape)             the same elements in row-major order
// transpose(x; perm)            result dimension i is x's dimension perm[i]
// broadcast(x; shape)           as in NumPy: aligned at the last dimension
// slice(x; starts, sizes, steps)    result[i] = x[start + i * step]; steps >= 1
// concat(x...; axis)            one or more operands
// pad(x; before, after, [value])    bool and numbers; `value` is a float or an
//   integer, and is cast to x's dtype
std::vector<OpDef> MovementOps() {
  return {Constant(), Reshape(), Transpose(), BroadcastOp(),
          Slice(),    Concat(),  Pad()};
}

}  // namespace regatta::ops
