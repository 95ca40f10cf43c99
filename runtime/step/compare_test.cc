#include "runtime/step/compare.h"

#include <cmath>
#include <limits>
#include <vector>

#include "framework/base/tensor.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor Floats(const std::vector<double>& values) {
  return Tensor::FromDoubles({DataType::kFloat32, {std::ssize(values)}},
                             values);
}

// Whether a tolerance of 1e-4 lets the last value be off by `error`.
bool Allows(std::vector<double> values, double error) {
  const Tensor expected = Floats(values);
  values.back() += error;
  return !Compare(Floats(values), expected).Exceeds(1e-4);
}

void ExpectScale(const std::vector<double>& values, double scale) {
  EXPECT_TRUE(Allows(values, 0.9e-4 * scale)) << testing::PrintToString(values);
  EXPECT_FALSE(Allows(values, 1.1e-4 * scale))
      << testing::PrintToString(values);
}

TEST(CompareTest, AMaskDoesNotSetTheScale) {
  for (const double mask : {-1e4, -1e9, 1e9, -3.4e38, -kInfinity}) {
    ExpectScale({mask, 20, 3}, 20);
    ExpectScale({mask, mask, mask, mask, mask, -20, 3}, 20);
  }
  ExpectScale({-1e9, -2e9, -10003, -9998, 20, 3}, 20);
  ExpectScale({-1e4, -200, -90}, 200);
  ExpectScale({-1e9, 0, 0}, 1);
}

TEST(CompareTest, AFewOutliersDoNotSetTheScale) {
  ExpectScale({3000, -5000, 1, 2, 3, 4, 5, 6}, 6);
}

TEST(CompareTest, MasksAndOutliersAreCheckedAtTheirOwnScale) {
  ExpectScale({20, 3, -1e9}, 1e9);
  ExpectScale({1, 2, 3, 4, 5, 6, -5000, 3000}, 5000);
}

TEST(CompareTest, OrdinaryValuesShareOneScale) {
  ExpectScale({0.99, 1e-9, 1e-12, 1e-20, 1e-30}, 0.99);  // A softmax.
  ExpectScale({1e-2, 1e-11, -1e-11, 1e-11, 0}, 1e-2);    // A gradient.
  ExpectScale({900, 0, 0, 0, 0}, 900);                   // After a relu.
  ExpectScale({5e4, -3e4, 0.01}, 5e4);                   // One sum cancelled.
  ExpectScale({1e5, 2e4, 5e3, 1e3, 100, 10, 1}, 1e5);
}

TEST(CompareTest, NansInfinitiesAndIntegersMustBeEqual) {
  const Tensor odd = Floats({std::nan(""), kInfinity, -1e9});
  EXPECT_FALSE(Compare(odd, odd).Exceeds(0));
  EXPECT_TRUE(Compare(Floats({0, kInfinity, -1e9}), odd).Exceeds(0.5));
  EXPECT_TRUE(Compare(odd, Floats({1, kInfinity, -1e9})).Exceeds(0.5));
  const TensorType type{DataType::kInt64, {2}};
  EXPECT_TRUE(Compare(Tensor::FromDoubles(type, {1e9 + 1, 2}),
                      Tensor::FromDoubles(type, {1e9, 2}))
                  .Exceeds(0.5));
}

}  // namespace
}  // namespace regatta
