#include "framework/base/tensor.h"

#include <cstdint>
#include <vector>

#include "gtest/gtest.h"

namespace regatta {
namespace {

template <typename T>
void ExpectElementsAre(DataType dtype) {
  std::vector<T> elements = {-128, 0, 127};
  const Tensor tensor({dtype, {3}}, elements.data());
  EXPECT_EQ(tensor.ToInts(), (std::vector<int64_t>{-128, 0, 127}));
  EXPECT_EQ(tensor.ToDoubles(), (std::vector<double>{-128, 0, 127}));
  EXPECT_TRUE(Tensor::FromInts(tensor.type(), {-128, 0, 127}) == tensor);
  EXPECT_TRUE(Tensor::FromDoubles(tensor.type(), {-128, 0, 127}) == tensor);
  EXPECT_EQ(Tensor::Full(tensor.type(), -7).data<T>()[2], -7);
}

TEST(TensorTest, ConvertsToAndFromEachSignedType) {
  ExpectElementsAre<int8_t>(DataType::kInt8);
  ExpectElementsAre<int16_t>(DataType::kInt16);
  ExpectElementsAre<int32_t>(DataType::kInt32);
  ExpectElementsAre<int64_t>(DataType::kInt64);
  ExpectElementsAre<float>(DataType::kFloat32);
  ExpectElementsAre<double>(DataType::kFloat64);
}

}  // namespace
}  // namespace regatta
