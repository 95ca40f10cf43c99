#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/base/shape.h"
#include "ir/core/attrs.h"
#include "ir/core/function.h"
#include "ops/rewrite/editor.h"
#include "ops/rewrite/fused_ops.h"
#include "ops/rewrite/passes.h"
#include "ops/rewrite/trace.h"
#include "ops/rewrite/view.h"

namespace regatta::rewrite {
namespace {

constexpr int kMaxMasks = 3;

struct Mask {
  fused::MaskKind kind;
  ir::ValueId value;
  double fill = 0;
};

struct Scores {
  const ir::Op* product;
  double scale = 1;
  std::vector<Mask> masks;
};

// The op that makes `value`, if it is free to fuse and gives the shape `shape`.
const ir::Op* FusibleProducer(const Editor& editor, ir::ValueId value,
                              const Shape& shape) {
  const ir::Op* op = editor.ProducerOf(value);
  const bool fusible = op != nullptr && editor.ReadersOf(value).size() == 1 &&
                       !editor.IsTaken(*op) && editor.IsCandidate(*op) &&
                       editor.ShapeOf(value) == shape;
  return fusible ? op : nullptr;
}

std::optional<Scores> MatchProduct(const Editor& editor, ir::ValueId value,
                                   const Shape& shape) {
  double scale = 1;
  while (const ir::Op* op = FusibleProducer(editor, value, shape)) {
    if (op->type == "matmul") return Scores{op, scale};
    const std::optional<Scaling> scaling = AsScaling(editor, *op);
    if (!scaling) break;
    scale *= scaling->factor;
    value = scaling->operand;
  }
  return std::nullopt;
}

std::optional<Scores> MatchScores(const Editor& editor, ir::ValueId value,
                                  const Shape& shape, int masks_left) {
  if (auto scores = MatchProduct(editor, value, shape)) return scores;
  const ir::Op* op = FusibleProducer(editor, value, shape);
  if (op == nullptr || masks_left == 0) return std::nullopt;
  for (int side = 0; side < 2; ++side) {
    ir::ValueId masked = ir::kNoValue;
    Mask mask;
    if (op->type == "add") {
      masked = op->inputs[side];
      mask = {fused::MaskKind::kAdd, op->inputs[1 - side]};
    } else if (op->type == "select") {
      const std::optional<double> fill = editor.ScalarOf(op->inputs[2 - side]);
      if (!fill) continue;
      masked = op->inputs[1 + side];
      mask = {side == 0 ? fused::MaskKind::kFillWhereFalse
                        : fused::MaskKind::kFillWhereTrue,
              op->inputs[0], *fill};
    } else {
      break;
    }
    if (auto scores = MatchScores(editor, masked, shape, masks_left - 1)) {
      scores->masks.push_back(mask);
      return scores;
    }
  }
  return std::nullopt;
}

// Collects the fused op's operands, and their views.
class Operands {
 public:
  explicit Operands(const Editor& editor) : editor_(editor) {}

  // Returns the scale that the view leaves out.
  double AddMatrix(std::string_view name, const ir::Op& matmul, int operand,
                   Scales scales) {
    const bool transpose =
        matmul.attrs.Bool(operand == 0 ? "transpose_a" : "transpose_b");
    const Traced traced = Trace(
        editor_, matmul.inputs[operand],
        [](const fused::View& view) { return view.IsMatrix(); }, scales);
    inputs.push_back(traced.base);
    traced.view.AsOperand(transpose, editor_.ShapeOf(matmul.outputs[0]))
        .Write(name, attrs);
    return traced.scale;
  }

  void AddMasks(const std::vector<Mask>& masks, const Shape& scores) {
    Ints kinds;
    for (const Mask& mask : masks) {
      const Traced traced =
          Trace(editor_, mask.value, [&](const fused::View& view) {
            return view.Broadcast(scores).column_stride() <= 1;
          });
      inputs.push_back(traced.base);
      traced.view.Broadcast(scores).Write(absl::StrCat("mask", kinds.size()),
                                          attrs);
      attrs.Set(absl::StrCat("fill", kinds.size()), mask.fill);
      kinds.push_back(static_cast<int64_t>(mask.kind));
    }
    attrs.Set("masks", kinds);
  }

  ir::ValueIds inputs;
  ir::Attrs attrs;

 private:
  const Editor& editor_;
};

// The last op to replace, and where in its result that of `matmul` goes.
std::pair<const ir::Op*, fused::View> FindResult(const Editor& editor,
                                                 const ir::Op& matmul) {
  const ir::Op* reader = editor.SoleReaderOf(matmul.outputs[0]);
  if (reader != nullptr && reader->type == "transpose") {
    const Ints& perm = reader->attrs.IntList("perm");
    Ints inverse(perm.size());
    for (size_t d = 0; d < perm.size(); ++d) inverse[perm[d]] = d;
    const fused::View view =
        fused::View::Dense(editor.ShapeOf(reader->outputs[0]))
            .Transposed(inverse);
    if (view.IsRowMajor()) return {reader, view};
  }
  return {&matmul, fused::View::Dense(editor.ShapeOf(matmul.outputs[0]))};
}

void FuseAround(Editor& editor, const ir::Op& softmax) {
  const Shape shape = editor.ShapeOf(softmax.outputs[0]);
  const ir::Op* weighting = editor.SoleReaderOf(softmax.outputs[0]);
  if (softmax.attrs.Int("axis") != std::ssize(shape) - 1 ||
      weighting == nullptr || weighting->type != "matmul" ||
      weighting->inputs[0] != softmax.outputs[0] ||
      weighting->attrs.Bool("transpose_a") || !editor.IsCandidate(*weighting)) {
    return;
  }
  Shape result = editor.ShapeOf(weighting->outputs[0]);
  result.back() = shape.back();
  const std::optional<Scores> scores =
      MatchScores(editor, softmax.inputs[0], shape, kMaxMasks);
  if (result != shape || !scores) return;

  Operands operands(editor);
  double scale = scores->scale;
  scale *= operands.AddMatrix("q", *scores->product, 0, Scales::kFollow);
  scale *= operands.AddMatrix("k", *scores->product, 1, Scales::kFollow);
  operands.AddMatrix("v", *weighting, 1, Scales::kStop);
  operands.AddMasks(scores->masks, shape);
  operands.attrs.Set("scale", scale);
  const auto [last, view] = FindResult(editor, *weighting);
  view.Write("out", operands.attrs);
  editor.Absorb(*weighting);
  editor.Replace(*last, softmax);
  editor.Define(last->outputs[0], fused::kAttentionOp, operands.inputs,
                operands.attrs);
}

}  // namespace

void FuseAttention(Editor& editor) {
  for (const ir::Op& op : editor.ops()) {
    if (op.type == "softmax" && editor.IsCandidate(op)) FuseAround(editor, op);
  }
}

}  // namespace regatta::rewrite
