#include <algorithm>
#include <numeric>

#include "absl/functional/function_ref.h"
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

Inferred InferArg(Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 1, Accepts::kComputable));
  REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {{"axis"}, Optional("keep_dims")}));
  const int64_t axis = attrs.Int("axis");
  REGATTA_RETURN_IF_ERROR(CheckAxis(axis, inputs[0]));
  if (inputs[0].shape[axis] == 0) {
    return Refuse("axis ", axis, " of ", inputs[0].ToString(), " is empty");
  }
  return OneResult(DataType::kInt64, ReducedShape(inputs[0].shape, {axis},
                                                  attrs.Bool("keep_dims")));
}

template <typename T>
int64_t FindBest(const T* line, const AroundAxis& dims, bool smallest) {
  T best = smallest ? Highest<T>() : Lowest<T>();
  int64_t place = 0;
  for (int64_t i = 0; i < dims.size; ++i) {
    const T value = line[i * dims.inner];
    if (smallest ? value < best : value > best) {
      best = value;
      place = i;
    }
  }
  return place;
}

OpDef Arg(const char* type, const char* summary, bool smallest) {
  OpDef def{.type = type, .summary = summary};
  def.properties = {.precision = Precision::kFollows};
  def.infer = InferArg;
  def.signature = [](const OpView& op) {
    return ReduceSignature(op.inputs[0].shape, {op.attrs.Int("axis")},
                           op.attrs.Bool("keep_dims"), FactorKind::kWhole);
  };
  def.evaluate = [smallest](const ir::Attrs& attrs, Inputs inputs,
                            Outputs outputs) {
    const AroundAxis dims(inputs[0].shape(), attrs.Int("axis"));
    dims.ForEachLine([&](int64_t line, int64_t first) {
      outputs[0].data<int64_t>()[line] =
          VisitDataType(inputs[0].dtype(), [&]<typename T>(T) {
            return FindBest(inputs[0].data<T>() + first, dims, smallest);
          });
    });
    return absl::OkStatus();
  };
  def.example = [](ExampleSource& source) {
    TensorType type{source.AnyType(), source.RandomShape(1, 4)};
    const int64_t axis = source.Int(0, type.rank() - 1);
    type.shape[axis] = std::max<int64_t>(type.shape[axis], 1);
    return OpExample{{source.Data(type)},
                     {{"axis", axis}, {"keep_dims", source.Bool()}}};
  };
  return def;
}

absl::Status EvaluateCumsum(const ir::Attrs& attrs, Inputs inputs,
                            Outputs outputs) {
  const AroundAxis dims(inputs[0].shape(), attrs.Int("axis"));
  const bool exclusive = attrs.Bool("exclusive");
  const bool reverse = attrs.Bool("reverse");
  dims.ForEachLine([&](int64_t, int64_t first) {
    VisitDataType(inputs[0].dtype(), [&]<typename T>(T) {
      const T* x = inputs[0].data<T>() + first;
      T* sums = outputs[0].data<T>() + first;
      Wide<T> total = 0;
      for (int64_t i = 0; i < dims.size; ++i) {
        const int64_t at = (reverse ? dims.size - 1 - i : i) * dims.inner;
        const Wide<T> next = Add(total, static_cast<Wide<T>>(x[at]));
        sums[at] = static_cast<T>(exclusive ? total : next);
        total = next;
      }
    });
  });
  return absl::OkStatus();
}

void CumsumGradient(GradientContext& op) {
  ir::Attrs attrs = op.attrs();
  attrs.Set("reverse", !attrs.Bool("reverse"));
  op.Add(0, op.Emit("cumsum", {op.gradient()}, attrs));
}

OpDef Cumsum() {
  OpDef def{.type = "cumsum", .summary = "Running sums along an axis"};
  def.gradient = CumsumGradient;
  def.infer = [](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 1, Accepts::kNumbers));
    REGATTA_RETURN_IF_ERROR(CheckAttrs(
        attrs, {{"axis"}, Optional("exclusive"), Optional("reverse")}));
    REGATTA_RETURN_IF_ERROR(CheckAxis(attrs.Int("axis"), inputs[0]));
    return OneResult(inputs[0].dtype, inputs[0].shape);
  };
  def.signature = [](const OpView& op) {
    Signature signature = WholeAlongAxis(op);
    signature.linear = {{Reduction::kSum, {0}}};
    return signature;
  };
  def.evaluate = EvaluateCumsum;
  def.example = [](ExampleSource& source) {
    const Tensor x =
        source.Data({source.NumberType(), source.RandomShape(1, 4)});
    return OpExample{{x},
                     {{"axis", source.Int(0, x.rank() - 1)},
                      {"exclusive", source.Bool()},
                      {"reverse", source.Bool()}}};
  };
  return def;
}

Inferred InferTopK(Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 1, Accepts::kComputable));
  REGATTA_RETURN_IF_ERROR(
      CheckAttrs(attrs, {{"axis"}, {"k"}, Optional("smallest")}));
  const int64_t axis = attrs.Int("axis");
  REGATTA_RETURN_IF_ERROR(CheckAxis(axis, inputs[0]));
  const int64_t k = attrs.Int("k");
  Shape shape = inputs[0].shape;
  if (k < 0 || k > shape[axis]) {
    return Refuse("cannot take ", k, " of ", shape[axis], " elements");
  }
  shape[axis] = k;
  return std::vector<TensorType>{{inputs[0].dtype, shape},
                                 {DataType::kInt64, shape}};
}

// Puts the `k` indices that come first at the front of `order`.
void SortFirst(std::vector<int64_t>& order, int64_t k,
               absl::FunctionRef<bool(int64_t, int64_t)> before) {
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + k, order.end(), before);
}

template <typename T>
bool IsBelow(T a, T b) {
  return a < b || (IsNan(b) && !IsNan(a));
}

absl::Status EvaluateTopK(const ir::Attrs& attrs, Inputs inputs,
                          Outputs outputs) {
  if (outputs[0].num_elements() == 0) return absl::OkStatus();
  const AroundAxis dims(inputs[0].shape(), attrs.Int("axis"));
  const int64_t k = attrs.Int("k");
  const bool smallest = attrs.Bool("smallest");
  std::vector<int64_t> order(dims.size);
  dims.ForEachLine([&](int64_t line, int64_t first) {
    VisitDataType(inputs[0].dtype(), [&]<typename T>(T) {
      const T* x = inputs[0].data<T>() + first;
      SortFirst(order, k, [&](int64_t a, int64_t b) {
        if (IsBelow(x[a * dims.inner], x[b * dims.inner])) return smallest;
        if (IsBelow(x[b * dims.inner], x[a * dims.inner])) return !smallest;
        return a < b;
      });
      int64_t at = line / dims.inner * k * dims.inner + line % dims.inner;
      for (int64_t i = 0; i < k; ++i, at += dims.inner) {
        outputs[0].data<T>()[at] = x[order[i] * dims.inner];
        outputs[1].data<int64_t>()[at] = order[i];
      }
    });
  });
  return absl::OkStatus();
}

void TopKGradient(GradientContext& op) {
  const int64_t axis = op.attrs().Int("axis");
  op.Add(0, op.Emit("gather_elements_grad", {op.output(1), op.gradient()},
                    {{"axis", axis},
                     {"from_end", false},
                     {"size", op.input(0).shape()[axis]}}));
}

OpDef TopK() {
  OpDef def{.type = "top_k",
            .summary = "The largest or smallest along an axis, in order"};
  def.properties = {.precision = Precision::kFollows};
  def.gradient = TopKGradient;
  def.infer = InferTopK;
  def.signature = WholeAlongAxis;
  def.evaluate = EvaluateTopK;
  def.example = [](ExampleSource& source) {
    const Tensor x = source.Data({source.AnyType(), source.RandomShape(1, 4)});
    const int64_t axis = source.Int(0, x.rank() - 1);
    return OpExample{{x},
                     {{"axis", axis},
                      {"k", std::min(source.Size(), x.shape()[axis])},
                      {"smallest", source.Bool()}}};
  };
  return def;
}

}  // namespace

// These work along one axis, which is never split.
//
// arg_max arg_min (x; axis, [keep_dims]) -> int64    bool and numbers; the
//   first of equals. NaNs are passed over. The axis is not empty.
// cumsum(x; axis, [exclusive], [reverse])            numbers
// top_k(x; axis, k, [smallest]) -> values, int64 indices    bool and numbers;
//   the k largest (or smallest) from the best down. Equals keep their order,
//   and NaN is above all numbers. With k the axis's size, this sorts.
std::vector<OpDef> ScanOps() {
  return {Arg("arg_max", "Where the maximum along an axis is", false),
          Arg("arg_min", "Where the minimum along an axis is", true), Cumsum(),
          TopK()};
}

}  // namespace regatta::ops
