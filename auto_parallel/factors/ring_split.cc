#include "auto_parallel/factors/ring_split.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>
#include <utility>

#include "ops/defs/attention_window.h"
#include "ops/defs/flops.h"

namespace regatta {
namespace {

int DimOf(const ops::TensorFactors& tensor, int factor) {
  const auto dim = std::ranges::find(tensor, ops::DimFactors{factor});
  return dim == tensor.end() ? -1 : static_cast<int>(dim - tensor.begin());
}

RingTensor Describe(const ops::Ring& ring, const ops::TensorFactors& tensor,
                    bool travels, Layout layout) {
  const int dim = DimOf(tensor, ring.factor);
  if (travels) return {.layout = std::move(layout), .column_dim = dim};
  return {std::move(layout), dim, DimOf(tensor, ring.columns)};
}

// In plain order, a block stops at the last device whose window reaches it.
int CountTurns(const ir::Op& op, const RingSplit& ring) {
  const int64_t smallest = ring.piece.size / ring.devices;
  if (ring.is_zigzag || smallest == 0 || !ops::IsAttentionPass(op)) {
    return ring.devices;
  }
  const std::optional<int64_t> window = ops::SlidingWindowOf(op.attrs);
  if (!window) return ring.devices;
  const int64_t earlier_blocks = (*window - 1 + smallest - 1) / smallest;
  return static_cast<int>(std::min<int64_t>(1 + earlier_blocks, ring.devices));
}

}  // namespace

ReshardStep RingSplit::Move(const RingTensor& tensor, RingPlace from,
                            RingPlace to) const {
  return {.kind = StepKind::kRing,
          .axes = piece.axes,
          .from = tensor.layout,
          .to = tensor.layout,
          .ring = {tensor.split_dim(), from, to}};
}

std::optional<RingSplit> RingSplitOf(const ir::Op& op,
                                     const ops::Signature& signature,
                                     const Assignment& assignment) {
  if (!signature.ring) return std::nullopt;
  const ops::Ring& ring = *signature.ring;
  const Piece piece = Simplify(assignment.factors[ring.factor])[0];
  if (piece.axes.empty()) return std::nullopt;
  RingSplit split{ring.factor, ring.columns, piece,
                  static_cast<int>(DeviceCount(piece.axes)), ring.is_causal};
  split.turns = CountTurns(op, split);
  for (int i = 0; i < std::ssize(signature.operands); ++i) {
    split.operands.push_back(Describe(ring, signature.operands[i],
                                      std::ranges::count(ring.operands, i) > 0,
                                      OperandLayout(signature, assignment, i)));
  }
  for (int i = 0; i < std::ssize(signature.results); ++i) {
    split.results.push_back(Describe(ring, signature.results[i],
                                     std::ranges::count(ring.results, i) > 0,
                                     ResultLayout(signature, assignment, i)));
  }
  return split;
}

}  // namespace regatta
