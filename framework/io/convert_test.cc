#include "framework/io/convert.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <vector>

#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

using enum DataType;

template <typename T>
Tensor Of(DataType dtype, const std::vector<T>& values) {
  Tensor tensor({dtype, {std::ssize(values)}});
  std::memcpy(tensor.bytes(), values.data(), tensor.byte_size());
  return tensor;
}

TEST(ConvertTest, KeepsIntegersOrRefuses) {
  const Tensor longs = Of<int64_t>(kInt64, {-128, 127});
  EXPECT_TRUE(*ConvertSafely(Of<int8_t>(kInt8, {-128, 127}), kInt64) == longs);
  EXPECT_TRUE(*ConvertSafely(longs, kInt32) ==
              Of<int32_t>(kInt32, {-128, 127}));
  EXPECT_TRUE(*ConvertSafely(Of<uint8_t>(kUInt8, {255}), kInt16) ==
              Of<int16_t>(kInt16, {255}));
  EXPECT_TRUE(FailsWith(ConvertSafely(longs, kUInt8), "holds -128"));
  EXPECT_TRUE(FailsWith(ConvertSafely(Of<int64_t>(kInt64, {1L << 31}), kInt32),
                        "2147483648, which does not fit in int32"));
}

TEST(ConvertTest, RoundsFloatsButNeverToInfinity) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  EXPECT_TRUE(
      *ConvertSafely(Of<double>(kFloat64, {0.1, -kInfinity}), kFloat32) ==
      Of<float>(kFloat32, {0.1F, -kInfinity}));
  EXPECT_TRUE(*ConvertSafely(Of<float>(kFloat32, {1, 65504}), kFloat16) ==
              Of<uint16_t>(kFloat16, {0x3c00, 0x7bff}));
  EXPECT_TRUE(FailsWith(ConvertSafely(Of<double>(kFloat64, {1e39}), kFloat32),
                        "1e+39, which does not fit in float32"));
  EXPECT_TRUE(FailsWith(ConvertSafely(Of<float>(kFloat32, {7e4}), kFloat16),
                        "does not fit in float16"));

  std::vector<double> many(10'000);
  std::iota(many.begin(), many.end(), 0);
  EXPECT_EQ(ConvertSafely(Of(kFloat64, many), kFloat32)->ToDoubles(), many);
}

TEST(ConvertTest, ChangesTheKindOfNumberOnlyExactly) {
  const DataType kinds[] = {kBool, kUInt8, kInt64, kFloat16, kFloat64};
  for (const DataType from : kinds) {
    for (const DataType to : kinds) {
      EXPECT_TRUE(*ConvertSafely(Tensor::FromInts({from, {2}}, {1, 0}), to) ==
                  Tensor::FromInts({to, {2}}, {1, 0}));
    }
  }
  EXPECT_TRUE(*ConvertSafely(Of<float>(kFloat32, {-100, 7}), kInt64) ==
              Of<int64_t>(kInt64, {-100, 7}));
  for (const double bad : {0.5, 0x1p63, std::nan(""), -HUGE_VAL}) {
    EXPECT_TRUE(FailsWith(ConvertSafely(Of<double>(kFloat64, {bad}), kInt64),
                          "does not fit in int64"));
  }
  EXPECT_TRUE(FailsWith(ConvertSafely(Of<float>(kFloat32, {2}), kBool),
                        "holds 2, which does not fit in bool"));
  for (const int64_t bad : {(int64_t{1} << 24) + 1, INT64_MAX}) {
    EXPECT_TRUE(FailsWith(ConvertSafely(Of<int64_t>(kInt64, {bad}), kFloat32),
                          "does not fit in float32"));
  }
  EXPECT_FALSE(IsConvertible(kComplex64, kFloat64));
}

}  // namespace
}  // namespace regatta
