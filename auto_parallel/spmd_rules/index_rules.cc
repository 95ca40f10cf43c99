#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "auto_parallel/spmd_rules/letters.h"
#include "auto_parallel/spmd_rules/rule_def.h"
#include "framework/base/status_macros.h"
#include "ops/defs/signatures.h"

namespace regatta::spmd {
namespace {

// Where the indexed dimension of a table is split, each device looks up the
// rows that it holds and gives zero for the others: a partial sum.

using ops::FactorKind;
using ops::Signature;

template <int kTable>
Described Embedding(const OpCall& call) {
  Letters letters(call);
  REGATTA_RETURN_IF_ERROR(kTable == 0 ? letters.Match({"vh", "I"})
                                      : letters.Match({"I", "vh"}));
  letters.SetKind("v", FactorKind::kSum);
  letters.SetContiguous("v");
  return Linear(letters.WithResults({"Ih"}), {kTable});
}

// The indices are a scalar, a vector or a column.
Described Gather(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(const int axis, call.Axis("axis", call.rank()));
  Shape indices = call.input(1);
  if (indices.size() == 2 && indices[1] == 1) indices.pop_back();
  if (indices.size() > 1) {
    return Refuse("the indices must be a vector, not ", ShapeToString(indices));
  }
  Signature signature =
      ops::GatherSignature(call.input(0), indices, axis, FactorKind::kSum);
  signature.operands[1].resize(call.input(1).size());
  return Moving(signature);
}

// Adds x, whose first `indexed` dimensions are of kind `kind`. Returns the
// factors of the others, which the rows that are read or written share.
absl::StatusOr<ops::TensorFactors> AddIndexed(const Shape& x, int64_t indexed,
                                              FactorKind kind,
                                              Signature& signature) {
  if (indexed > std::ssize(x)) {
    return Refuse("cannot index ", indexed, " dimensions of ",
                  ShapeToString(x));
  }
  const ops::TensorFactors tensor = ops::AddFactors(signature, x);
  for (int64_t dim = 0; dim < indexed; ++dim) {
    signature.factors[dim] = {x[dim], kind, true};
  }
  signature.operands.push_back(tensor);
  return ops::TensorFactors(tensor.begin() + indexed, tensor.end());
}

// The last dimension of the indices holds coordinates. The result is the rows.
absl::StatusOr<Signature> RowsAtCoordinates(const OpCall& call,
                                            FactorKind indexed,
                                            FactorKind batch) {
  const Shape& indices = call.input(1);
  if (indices.empty()) return Refuse("the indices cannot be a scalar");
  Signature signature;
  REGATTA_ASSIGN_OR_RETURN(
      const ops::TensorFactors row,
      AddIndexed(call.input(0), indices.back(), indexed, signature));
  ops::TensorFactors rows = ops::AddFactors(signature, indices, batch);
  signature.factors.back().kind = FactorKind::kWhole;
  signature.operands.push_back(rows);
  rows.pop_back();
  rows.insert(rows.end(), row.begin(), row.end());
  signature.results.push_back(rows);
  return signature;
}

Described GatherNd(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(
      const Signature signature,
      RowsAtCoordinates(call, FactorKind::kSum, FactorKind::kParallel));
  return Moving(signature);
}

// Turns a gather into the scatter whose last input goes to where it would read.
absl::StatusOr<Signature> Scattering(const OpCall& call, Signature gather) {
  const int last = static_cast<int>(call.inputs.size()) - 1;
  const Shape& updates = call.input(last);
  REGATTA_ASSIGN_OR_RETURN(const Shape rows,
                           ShapeOf(gather, gather.results[0]));
  if (ops::BroadcastShapes({updates, rows}) != rows) {
    return Refuse("the updates are ", ShapeToString(updates),
                  ", which does not fit ", ShapeToString(rows));
  }
  gather.operands.push_back(
      ops::BroadcastFactors(updates, rows, gather.results[0]));
  gather.results[0] = gather.operands[0];
  return Linear(std::move(gather), {0, last});
}

Described ScatterNdAdd(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(
      const Signature gather,
      RowsAtCoordinates(call, FactorKind::kWhole, FactorKind::kWhole));
  return Scattering(call, gather);
}

// For integer indices, one tensor for each leading dimension of x.
absl::StatusOr<Signature> PutRows(const OpCall& call,
                                  absl::Span<const Shape> indices) {
  const std::optional<Shape> batch = ops::BroadcastShapes(indices);
  if (!batch) return Refuse("the indices do not broadcast");
  Signature signature;
  REGATTA_ASSIGN_OR_RETURN(const ops::TensorFactors row,
                           AddIndexed(call.input(0), std::ssize(indices),
                                      FactorKind::kWhole, signature));
  ops::TensorFactors rows =
      ops::AddFactors(signature, *batch, FactorKind::kWhole);
  for (const Shape& shape : indices) {
    signature.operands.push_back(ops::BroadcastFactors(shape, *batch, rows));
  }
  rows.insert(rows.end(), row.begin(), row.end());
  signature.results.push_back(rows);
  return Scattering(call, std::move(signature));
}

Described IndexPut(const OpCall& call) {
  const std::vector<Shape> inputs = call.PresentInputs();
  return PutRows(call, absl::MakeSpan(inputs).subspan(1, inputs.size() - 2));
}

Described Scatter(const OpCall& call) {
  Shape indices = call.input(1);
  if (indices.size() == 2 && indices[1] == 1) indices.pop_back();
  REGATTA_ASSIGN_OR_RETURN(Signature signature, PutRows(call, {indices}));
  signature.operands[1].resize(call.input(1).size());
  return signature;
}

// Off the axis, a dimension of the indices that is shorter than x's reads only
// the start of it, and one that is longer finds x broadcast.
absl::StatusOr<Signature> AlongAxis(const OpCall& call, FactorKind indexed,
                                    FactorKind indices) {
  REGATTA_ASSIGN_OR_RETURN(const int axis, call.Axis("axis", call.rank()));
  const Shape& x = call.input(0);
  const Shape& picks = call.input(1);
  if (picks.size() != x.size()) {
    return Refuse("the indices must have rank ", x.size());
  }
  Signature signature = ops::GatherElementsSignature(x, picks, axis, indexed);
  signature.factors.back().kind = indices;
  for (int dim = 0; dim < call.rank(); ++dim) {
    if (dim == axis || picks[dim] == x[dim]) continue;
    if (picks[dim] > x[dim] && x[dim] != 1) {
      return Refuse("the indices (", ShapeToString(picks), ") reach past ",
                    ShapeToString(x));
    }
    signature.factors[dim].kind = FactorKind::kWhole;
    signature.operands[1][dim] = {
        signature.AddFactor(picks[dim], FactorKind::kWhole)};
  }
  signature.results[0] = signature.operands[1];
  return signature;
}

Described TakeAlongAxis(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(
      const Signature signature,
      AlongAxis(call, FactorKind::kSum, FactorKind::kParallel));
  return Moving(signature);
}

Described PutAlongAxis(const OpCall& call) {
  REGATTA_ASSIGN_OR_RETURN(
      const Signature gather,
      AlongAxis(call, FactorKind::kWhole, FactorKind::kWhole));
  REGATTA_ASSIGN_OR_RETURN(Signature signature, Scattering(call, gather));
  const std::string& reduce = call.attrs.String("reduce");
  if (reduce != "assign" && reduce != "add") signature.linear.clear();
  return signature;
}

Described OneHot(const OpCall& call) {
  const int64_t classes = call.attrs.Int("num_classes");
  if (classes < 1) return Refuse("'num_classes' must be given, and positive");
  Letters letters(call);
  REGATTA_RETURN_IF_ERROR(letters.Match({"X"}));
  letters.Define('c', classes);
  letters.SetWhole("c");
  return letters.WithResults({"Xc"});
}

// boxes_num ties boxes to images by position, so only the channels are free.
Described RoiAlign(const OpCall& call) {
  Letters letters(call);
  letters.Define('f', 4);
  letters.Define('h', call.attrs.Int("pooled_height"));
  letters.Define('w', call.attrs.Int("pooled_width"));
  REGATTA_RETURN_IF_ERROR(letters.Match({"nc##", "rf", "n"}));
  letters.SetWhole("nrfhw");
  return Linear(letters.WithResults({"rchw"}));
}

// Tokens compete for an expert's capacity, so they stay together. The outputs
// are y, combine_weights, scatter_index, expert_offset and expert_id.
Described MoeGateDispatch(const OpCall& call) {
  if (call.attrs.Int("k") < 1 || call.attrs.Int("capacity") < 1) {
    return Refuse("'k' and 'capacity' must be given, and positive");
  }
  Letters letters(call);
  letters.Define('k', call.attrs.Int("k"));
  letters.Define('c', call.attrs.Int("capacity"));
  REGATTA_RETURN_IF_ERROR(letters.Match({"sh", "se", "e"}));
  letters.SetWhole("sekc");
  return letters.WithResults(
      {call.attrs.Bool("use_pad") ? "ech" : "skh", "sk", "ks", "e", "sk"});
}

// y[s] is the sum over k of weights[s,k] * x[index[s,k]].
Described MoeCombine(const OpCall& call) {
  Letters letters(call);
  REGATTA_RETURN_IF_ERROR(letters.Match({"th", "sk", "sk"}));
  letters.SetKind("tk", FactorKind::kSum);
  letters.SetContiguous("t");
  return Bilinear(letters.WithResults({"sh"}));
}

}  // namespace

std::vector<RuleDef> IndexRules() {
  const ir::Attrs first = {{"axis", 0}};
  return {
      {"embedding lookup_table_v2", "#x weight", Embedding<1>},
      {"c_embedding", "weight #x", Embedding<0>},
      {"gather index_select", "x #index", Gather, first},
      {"gather_nd", "x #index", GatherNd},
      {"take_along_axis", "x #index", TakeAlongAxis, first},
      {"scatter", "x #index updates", Scatter},
      {"scatter_nd_add", "x #index updates", ScatterNdAdd},
      {"index_put", "x #indices... value", IndexPut},
      {"put_along_axis",
       "x #index value",
       PutAlongAxis,
       {{"axis", 0}, {"reduce", "assign"}},
       "include_self"},
      {"one_hot one_hot_v2",
       "x",
       OneHot,
       {{"num_classes", -1}},
       "dtype",
       Gradient::kNone},
      {"roi_align",
       "x #boxes #boxes_num?",
       RoiAlign,
       {{"pooled_height", 1}, {"pooled_width", 1}},
       "spatial_scale sampling_ratio aligned"},
      {"moe_gate_dispatch",
       "x #gate_logits #corr_bias?",
       MoeGateDispatch,
       {{"k", 0}, {"capacity", 0}, {"use_pad", true}}},
      {"moe_combine", "x combine_weights #scatter_index", MoeCombine},
  };
}

}  // namespace regatta::spmd
