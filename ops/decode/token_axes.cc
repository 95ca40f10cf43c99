#include "ops/decode/token_axes.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <vector>

namespace regatta::ops {
namespace {

std::optional<SubAxis> ToFactor(const Signature& signature,
                                const TensorFactors& tensor, SubAxis axis,
                                int64_t size) {
  int64_t stride = 1;
  for (const int index : std::views::reverse(tensor[axis.index])) {
    const Factor& factor = signature.factors[index];
    if (axis.stride % stride == 0 &&
        stride * factor.size % (axis.stride * size) == 0) {
      if (factor.kind != FactorKind::kParallel || factor.contiguous ||
          factor.window) {
        return std::nullopt;
      }
      return SubAxis{index, axis.stride / stride};
    }
    stride *= factor.size;
  }
  return std::nullopt;
}

std::optional<SubAxis> FromFactor(const Signature& signature,
                                  const TensorFactors& tensor,
                                  const std::optional<SubAxis>& part) {
  if (!part) return std::nullopt;
  for (int dim = 0; dim < std::ssize(tensor); ++dim) {
    int64_t stride = 1;
    for (const int index : std::views::reverse(tensor[dim])) {
      if (index == part->index) return SubAxis{dim, stride * part->stride};
      stride *= signature.factors[index].size;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<TokenAxes> ToFactors(const Signature& signature,
                                   const TensorFactors& tensor,
                                   const TokenAxes& axes, TokenCounts counts) {
  TokenAxes factors;
  if (axes.rows) {
    factors.rows = ToFactor(signature, tensor, *axes.rows, counts.rows);
    if (!factors.rows) return std::nullopt;
  }
  if (axes.positions) {
    factors.positions =
        ToFactor(signature, tensor, *axes.positions, counts.positions);
    if (!factors.positions) return std::nullopt;
  }
  return factors;
}

TokenAxes FromFactors(const Signature& signature, const TensorFactors& tensor,
                      const TokenAxes& factors) {
  return {FromFactor(signature, tensor, factors.rows),
          FromFactor(signature, tensor, factors.positions)};
}

Shape Resized(Shape sizes, const TokenAxes& axes, TokenCounts from,
              TokenCounts to) {
  if (axes.rows) {
    int64_t& size = sizes[axes.rows->index];
    size = size / from.rows * to.rows;
  }
  if (axes.positions) {
    int64_t& size = sizes[axes.positions->index];
    size = size / from.positions * to.positions;
  }
  return sizes;
}

CutShape CutAtTokens(const Shape& shape, const TokenAxes& axes,
                     TokenCounts counts) {
  struct Cut {
    SubAxis axis;
    int64_t size;
    int* place;
  };
  CutShape result;
  std::vector<Cut> cuts;
  if (axes.rows) cuts.push_back({*axes.rows, counts.rows, &result.rows});
  if (axes.positions) {
    cuts.push_back({*axes.positions, counts.positions, &result.positions});
  }
  // From major to minor.
  std::ranges::sort(cuts, {}, [](const Cut& cut) { return -cut.axis.stride; });
  // Neighbours that are neither stay apart, so that each keeps its split.
  const auto add = [&](int64_t size) {
    if (size != 1) result.shape.push_back(size);
  };
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    int64_t rest = shape[dim];
    for (const Cut& cut : cuts) {
      if (cut.axis.index != dim) continue;
      add(rest / (cut.size * cut.axis.stride));
      *cut.place = static_cast<int>(result.shape.size());
      result.shape.push_back(cut.size);
      rest = cut.axis.stride;
    }
    add(rest);
  }
  return result;
}

}  // namespace regatta::ops
