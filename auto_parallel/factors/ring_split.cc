#include "auto_parallel/factors/ring_split.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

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

}  // namespace

ReshardStep RingSplit::Move(const RingTensor& tensor, RingPlace from,
                            RingPlace to) const {
  return {.kind = StepKind::kRing,
          .axes = piece.axes,
          .from = tensor.layout,
          .to = tensor.layout,
          .ring = {tensor.split_dim(), from, to}};
}

std::optional<RingSplit> RingSplitOf(const ops::Signature& signature,
                                     const Assignment& assignment) {
  if (!signature.ring) return std::nullopt;
  const ops::Ring& ring = *signature.ring;
  const Piece piece = Simplify(assignment.factors[ring.factor])[0];
  if (piece.axes.empty()) return std::nullopt;
  RingSplit split{ring.factor, ring.columns, piece,
                  static_cast<int>(DeviceCount(piece.axes)), ring.is_causal};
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
