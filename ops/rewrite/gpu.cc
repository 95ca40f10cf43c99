#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/base/half.h"
#include "ops/defs/registry.h"
#include "ops/passes/evaluate.h"
#include "ops/rewrite/fused_ops.h"
#include "ops/rewrite/passes.h"
#include "ops/rewrite/view.h"

namespace regatta::rewrite {
namespace {

// The op of that type whose result only `reader` reads, as its first operand.
const ir::Op* SoleSource(const Editor& editor, const ir::Op* reader,
                         std::string_view type) {
  if (reader == nullptr) return nullptr;
  const ir::Op* op = editor.ProducerOf(reader->inputs[0]);
  return op != nullptr && op->type == type && editor.IsCandidate(*op) &&
                 editor.SoleReaderOf(op->outputs[0]) == reader
             ? op
             : nullptr;
}

// The elements of a weight that no parameter goes into.
std::optional<std::vector<double>> Evaluate(const Editor& editor,
                                            ir::ValueId value) {
  if (!editor.IsWeight(value)) return std::nullopt;
  std::set<const ir::Op*> needed;  // In the function's order.
  for (std::vector<ir::ValueId> open = {value}; !open.empty();) {
    const ir::Op* op = editor.ProducerOf(open.back());
    open.pop_back();
    if (op == nullptr || ops::FindOp(op->type) == nullptr) return std::nullopt;
    if (!needed.insert(op).second) continue;
    open.insert(open.end(), op->inputs.begin(), op->inputs.end());
  }
  std::map<ir::ValueId, Tensor> values;
  for (const ir::Op* op : needed) {
    std::vector<Tensor> inputs;
    for (const ir::ValueId input : op->inputs) inputs.push_back(values[input]);
    const auto results = ops::EvaluateOp(op->type, inputs, op->attrs);
    if (!results.ok()) return std::nullopt;
    for (size_t i = 0; i < results->size(); ++i) {
      values[op->outputs[i]] = (*results)[i];
    }
  }
  return values[value].ToDoubles();
}

// Whether an attention's only mask hides just the keys after each query.
bool IsCausal(const Editor& editor, const ir::Op& op) {
  // -1e4 in bfloat16. A half has no digits left for a score that could undo it.
  constexpr double kHides = -9984;
  const fused::View view = fused::View::Read(op.attrs, "mask0");
  const auto kind = static_cast<fused::MaskKind>(op.attrs.IntList("masks")[0]);
  const std::optional<fused::View> matrix = view.SharedMatrix();
  if (!matrix || view.rows() != view.columns() ||
      (kind != fused::MaskKind::kAdd && !(op.attrs.Float("fill0") <= kHides))) {
    return false;
  }
  const std::optional<std::vector<double>> mask =
      Evaluate(editor, op.inputs[3]);
  for (int64_t query = 0; mask && query < view.rows(); ++query) {
    for (int64_t key = 0; key < view.columns(); ++key) {
      const double x = (*mask)[view.offset + query * view.row_stride() +
                               key * view.column_stride()];
      const bool shows = (x == 0) != (kind == fused::MaskKind::kFillWhereFalse);
      const bool hides = kind == fused::MaskKind::kAdd ? x <= kHides : !shows;
      if (!(key <= query ? shows : hides)) return false;
    }
  }
  return mask.has_value();
}

}  // namespace

void NarrowBatchNorms(Editor& editor) {
  for (const ir::Op& op : editor.ops()) {
    if (op.type != "cast") continue;
    const ir::Op* shift = SoleSource(editor, &op, "add");
    const ir::Op* scale = SoleSource(editor, shift, "mul");
    const ir::Op* widening = SoleSource(editor, scale, "cast");
    const ir::Op* conv = SoleSource(editor, widening, "conv");
    const TensorType type = editor.TypeOf(op.outputs[0]);
    if (conv == nullptr || editor.TypeOf(conv->outputs[0]) != type ||
        !IsHalf(type.dtype) || shift->origin == nullptr ||
        !shift->origin->op_type.starts_with("batch_norm") ||
        !editor.IsWeight(shift->inputs[1]) ||
        !editor.IsWeight(scale->inputs[1])) {
      continue;
    }
    editor.Replace(op, *shift);
    const ir::ValueId factor =
        editor.Emit("cast", {scale->inputs[1]}, op.attrs);
    const ir::ValueId offset =
        editor.Emit("cast", {shift->inputs[1]}, op.attrs);
    editor.Define(op.outputs[0], "add",
                  {editor.Emit("mul", {conv->outputs[0], factor}), offset}, {});
  }
}

void MoveFiltersLast(Editor& editor) {
  for (const ir::Op& op : editor.ops()) {
    if ((op.type != fused::kConvOp && op.type != fused::kConvTransposeOp) ||
        !editor.IsWeight(op.inputs[1])) {
      continue;
    }
    Ints perm(editor.TypeOf(op.inputs[1]).rank());
    std::iota(perm.begin(), perm.end(), 0);
    std::rotate(perm.begin() + 1, perm.begin() + 2, perm.end());
    editor.Replace(op);
    ir::ValueIds inputs = op.inputs;
    inputs[1] = editor.Emit("transpose", {inputs[1]}, {{"perm", perm}});
    ir::Attrs attrs = op.attrs;
    attrs.Set("filters_last", true);
    editor.Define(op.outputs[0], op.type, inputs, attrs);
  }
}

void FindCausalMasks(Editor& editor) {
  std::map<std::string, bool> known;  // Every layer has the same mask.
  for (const ir::Op& op : editor.ops()) {
    if (op.type != fused::kAttentionOp || op.inputs.size() != 4 ||
        !IsHalf(editor.TypeOf(op.outputs[0]).dtype)) {
      continue;
    }
    const auto [entry, is_new] = known.try_emplace(
        absl::StrCat(op.inputs[3], " ", op.attrs.IntList("masks")[0], " ",
                     op.attrs.Float("fill0"), " ",
                     fused::View::Read(op.attrs, "mask0").ToString()));
    if (is_new) entry->second = IsCausal(editor, op);
    if (!entry->second) continue;
    ir::Attrs attrs = op.attrs;
    attrs.Set("masks", Ints());
    attrs.Set("causal", true);
    editor.Replace(op);
    editor.Define(op.outputs[0], op.type,
                  {op.inputs.begin(), op.inputs.end() - 1}, attrs);
  }
}

}  // namespace regatta::rewrite
