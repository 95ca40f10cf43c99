#include "auto_parallel/search/bound/min_plus.h"

#include <algorithm>

namespace regatta::search {
namespace {

constexpr size_t kLanes = 4;  // Floats in the vectors that every CPU has.
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float)),
                                   aligned(sizeof(float)), may_alias));

}  // namespace

CostMatrix::CostMatrix(int rows, int columns, float value)
    : rows_(rows),
      columns_(columns),
      stride_((columns + kLanes - 1) / kLanes * kLanes),
      values_(rows * stride_, kUnreachable) {
  if (value == kUnreachable) return;
  for (int row = 0; row < rows; ++row)
    std::fill_n((*this)[row], columns, value);
}

float CostMatrix::Normalize() {
  const float least = std::ranges::min(values_);
  for (float& value : values_) value -= least;
  return least;
}

float Excess(const CostMatrix& a, const CostMatrix& b) {
  float most = 0;
  for (int row = 0; row < a.rows(); ++row) {
    for (int column = 0; column < a.columns(); ++column) {
      const float other = b.empty() ? 0 : b[row][column];
      if (a[row][column] > other) most = std::max(most, a[row][column] - other);
    }
  }
  return most;
}

CostMatrix operator*(const CostMatrix& a, const CostMatrix& b) {
  CostMatrix product(a.rows_, b.columns_);
  const size_t vectors = b.stride_ / kLanes;
  for (int row = 0; row < a.rows_; ++row) {
    auto* least = reinterpret_cast<Lanes*>(product[row]);
    for (int inner = 0; inner < a.columns_; ++inner) {
      const float first = a[row][inner];
      if (first == kUnreachable) continue;
      const auto* second = reinterpret_cast<const Lanes*>(b[inner]);
      for (size_t i = 0; i < vectors; ++i) {
        const Lanes sum = second[i] + first;
        least[i] = sum < least[i] ? sum : least[i];
      }
    }
  }
  return product;
}

}  // namespace regatta::search
