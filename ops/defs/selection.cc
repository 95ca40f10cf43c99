#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "framework/base/status_macros.h"
#include "ops/defs/checks.h"
#include "ops/defs/core_ops.h"
#include "ops/defs/example.h"
#include "ops/defs/rows.h"
#include "ops/defs/signatures.h"

namespace regatta::ops {
namespace {

OpDef TrueIndices() {
  OpDef def{.type = "true_indices", .summary = "Lists where a mask is true"};
  def.infer = [](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_RETURN_IF_ERROR(CheckOperandCount(inputs, 1));
    REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {}));
    if (inputs[0].dtype != DataType::kBool || inputs[0].rank() != 1) {
      return Refuse("the mask is ", inputs[0].ToString(),
                    ", not a bool vector");
    }
    return std::vector<TensorType>{{DataType::kInt64, inputs[0].shape},
                                   {DataType::kInt64, {}}};
  };
  def.evaluate = [](const ir::Attrs&, Inputs inputs, Outputs outputs) {
    const int64_t size = inputs[0].num_elements();
    auto* indices = outputs[0].data<int64_t>();
    int64_t count = 0;
    for (int64_t i = 0; i < size; ++i) {
      if (inputs[0].data<bool>()[i]) indices[count++] = i;
    }
    std::fill(indices + count, indices + size, 0);
    *outputs[1].data<int64_t>() = count;
    return absl::OkStatus();
  };
  def.example = [](ExampleSource& source) {
    return OpExample{{source.Data({DataType::kBool, {source.Size()}}, 0, 1)}};
  };
  return def;
}

template <typename T>
void OrderRows(const Tensor& x, absl::Span<int64_t> order) {
  const int64_t width = x.shape()[1];
  const auto row = [&](int64_t index) {
    return absl::MakeConstSpan(x.data<T>() + index * width, width);
  };
  const auto less = [](T a, T b) {
    return a < b || (std::isnan(b) && !std::isnan(a));
  };
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
    return std::ranges::lexicographical_compare(row(a), row(b), less);
  });
}

OpDef SortRows() {
  OpDef def{.type = "sort_rows", .summary = "Orders the rows of a matrix"};
  def.infer = [](Types inputs, const ir::Attrs& attrs) -> Inferred {
    REGATTA_RETURN_IF_ERROR(CheckOperands(inputs, 1, Accepts::kComputable));
    REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {}));
    if (inputs[0].rank() != 2) return Refuse("the operand is not a matrix");
    return OneResult(DataType::kInt64, {inputs[0].shape[0]});
  };
  def.evaluate = [](const ir::Attrs&, Inputs inputs, Outputs outputs) {
    VisitDataType(inputs[0].dtype(), [&]<typename T>(T) {
      OrderRows<T>(inputs[0], absl::MakeSpan(outputs[0].data<int64_t>(),
                                             outputs[0].num_elements()));
    });
    return absl::OkStatus();
  };
  def.example = [](ExampleSource& source) {
    return OpExample{
        {source.Data({source.AnyType(), source.RandomShape(2, 2)}, 0, 1)}};
  };
  return def;
}

Inferred InferViterbi(Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckOperandCount(inputs, 3));
  REGATTA_RETURN_IF_ERROR(CheckOperands(inputs.first(2), 2, Accepts::kFloats));
  REGATTA_RETURN_IF_ERROR(CheckDataType(inputs[2].dtype, Accepts::kIndices));
  REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {Optional("include_bos_eos")}));
  const Shape& shape = inputs[0].shape;
  if (shape.size() != 3 || shape[1] < 1 ||
      shape[2] < (attrs.Bool("include_bos_eos") ? 2 : 1)) {
    return Refuse("the potentials have the shape ", ShapeToString(shape),
                  ", which lacks steps or tags");
  }
  REGATTA_RETURN_IF_ERROR(
      CheckOperandShape("the transitions", inputs[1], {shape[2], shape[2]}));
  REGATTA_RETURN_IF_ERROR(
      CheckOperandShape("the lengths", inputs[2], {shape[0]}));
  return std::vector<TensorType>{{inputs[0].dtype, {shape[0]}},
                                 {DataType::kInt64, {shape[0], shape[1]}}};
}

// Writes the best path of one sequence, and returns its score.
template <typename T>
T BestPath(const T* potentials, const Tensor& transitions, bool include_bos_eos,
           absl::Span<int64_t> path) {
  const int64_t tags = transitions.shape()[0];
  const int64_t length = std::ssize(path);
  const auto add_row = [&](const T* row, std::vector<T>& sums) {
    for (int64_t tag = 0; tag < tags; ++tag) sums[tag] += row[tag];
  };
  const T* moves = transitions.data<T>();
  std::vector<T> scores(potentials, potentials + tags);
  if (include_bos_eos) add_row(moves + (tags - 1) * tags, scores);
  std::vector<T> next(tags);
  std::vector<int64_t> came_from(length * tags);
  for (int64_t step = 1; step < length; ++step) {
    for (int64_t from = 0; from < tags; ++from) {
      for (int64_t to = 0; to < tags; ++to) {
        const T score = scores[from] + moves[from * tags + to];
        if (from == 0 || score > next[to]) {
          next[to] = score;
          came_from[step * tags + to] = from;
        }
      }
    }
    add_row(potentials + step * tags, next);
    std::swap(scores, next);
  }
  if (include_bos_eos && length > 0) add_row(moves + (tags - 2) * tags, scores);

  const auto best = std::ranges::max_element(scores);
  int64_t tag = best - scores.begin();
  for (int64_t step = length - 1; step >= 0; --step) {
    path[step] = std::exchange(tag, came_from[step * tags + tag]);
  }
  return *best;
}

absl::Status EvaluateViterbi(const ir::Attrs& attrs, Inputs inputs,
                             Outputs outputs) {
  const int64_t steps = inputs[0].shape()[1];
  const int64_t tags = inputs[0].shape()[2];
  auto* paths = outputs[1].data<int64_t>();
  std::fill_n(paths, outputs[1].num_elements(), 0);
  const std::vector<int64_t> lengths = inputs[2].ToInts();
  for (int64_t i = 0; i < std::ssize(lengths); ++i) {
    if (lengths[i] < 0 || lengths[i] > steps) {
      return Refuse("a length is ", lengths[i], ", but there are ", steps,
                    " steps");
    }
    VisitFloatType(inputs[0].dtype(), [&]<typename T>(T) {
      outputs[0].data<T>()[i] =
          BestPath(inputs[0].data<T>() + i * steps * tags, inputs[1],
                   attrs.Bool("include_bos_eos"),
                   absl::MakeSpan(paths + i * steps, lengths[i]));
    });
  }
  return absl::OkStatus();
}

OpDef Viterbi() {
  OpDef def{.type = "viterbi", .summary = "Finds each best sequence of tags"};
  def.properties = {.failure = Failure::kIndexOutOfRange};
  def.infer = InferViterbi;
  def.signature = [](const OpView& op) {
    Signature signature;
    const int batch = signature.AddFactor(op.inputs[0].shape[0]);
    const auto whole = [&](int axis) -> DimFactors {
      return {
          signature.AddFactor(op.inputs[0].shape[axis], FactorKind::kWhole)};
    };
    const DimFactors steps = whole(1);
    const DimFactors tags = whole(2);
    signature.operands = {{{batch}, steps, tags}, {whole(2), tags}, {{batch}}};
    signature.results = {{{batch}}, {{batch}, steps}};
    return signature;
  };
  def.evaluate = EvaluateViterbi;
  def.example = [](ExampleSource& source) {
    const DataType dtype = source.FloatType();
    const int64_t batch = source.Size();
    const int64_t steps = source.Int(1, 4);
    const int64_t tags = source.Int(2, 4);
    return OpExample{{source.Data({dtype, {batch, steps, tags}}),
                      source.Data({dtype, {tags, tags}}),
                      source.Data({DataType::kInt64, {batch}}, 0,
                                  static_cast<double>(steps))},
                     {{"include_bos_eos", source.Bool()}}};
  };
  return def;
}

}  // namespace

// The ops behind results whose size depends on the data, as are those of
// nms.cc. Their own shapes are static: results are padded with zeros to their
// largest size, and the importer cuts them once it knows the count.
//
// true_indices(mask) -> int64 like mask, int64 scalar
//   The places at which a bool vector is true, in order, and how many they are.
// sort_rows(x) -> int64 vector            bool and numbers
//   The rows of a matrix in dictionary order. Equal ones keep their order, and
//   NaN is above all numbers.
// viterbi(potentials, transitions, lengths; [include_bos_eos]) -> scores, paths
//   Floats [B, T, N] and [N, N], and int64 [B] of at most T. Gives the score
//   [B] and the int64 tags [B, T] of each best path. With `include_bos_eos`,
//   the last row of `transitions` starts a path, and the one before it ends
//   one.
std::vector<OpDef> SelectionOps() {
  return {TrueIndices(), SortRows(), Viterbi()};
}

}  // namespace regatta::ops
