#ifndef REGATTA_AUTO_PARALLEL_SEARCH_BOUND_MIN_PLUS_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_BOUND_MIN_PLUS_H_

#include <cstddef>
#include <limits>
#include <vector>

namespace regatta::search {

inline constexpr float kUnreachable = std::numeric_limits<float>::infinity();

// A matrix over the min-plus semiring: (a * b)[i][j] is the least of
// a[i][k] + b[k][j].
class CostMatrix {
 public:
  CostMatrix() = default;
  CostMatrix(int rows, int columns, float value = kUnreachable);

  int rows() const { return rows_; }
  int columns() const { return columns_; }
  bool empty() const { return values_.empty(); }

  float* operator[](int row) { return &values_[row * stride_]; }
  const float* operator[](int row) const { return &values_[row * stride_]; }

  // Takes the least entry off all of them, and returns it.
  float Normalize();

  // The most by which an entry of `a` exceeds that of `b`, or 0. An empty
  // matrix is all zeros, and no entry is negative.
  friend float Excess(const CostMatrix& a, const CostMatrix& b);

  friend CostMatrix operator*(const CostMatrix& a, const CostMatrix& b);

 private:
  int rows_ = 0;
  int columns_ = 0;
  size_t stride_ = 0;  // Rows are padded with kUnreachable to whole vectors.
  std::vector<float> values_;
};

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_BOUND_MIN_PLUS_H_
