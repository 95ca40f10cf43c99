#include "ops/defs/signatures.h"

#include <string>
#include <vector>

#include "gtest/gtest.h"

namespace regatta::ops {
namespace {

// The signature, then the size of each factor.
std::string Text(const Signature& signature) {
  Shape sizes;
  for (const Factor& factor : signature.factors) sizes.push_back(factor.size);
  return signature.ToString() + " " + ShapeToString(sizes);
}

TEST(SignaturesTest, BroadcastsAsNumPy) {
  EXPECT_EQ(BroadcastShapes({{3, 1}, {2, 1, 0}, {}}), Shape({2, 3, 0}));
  EXPECT_EQ(BroadcastShapes({{0}, {2}}), std::nullopt);
}

TEST(SignaturesTest, StretchedDimensionsHaveNoFactor) {
  EXPECT_EQ(Text(ElementwiseSignature({{32, 1, 64}, {16, 64}}, {32, 16, 64})),
            "(i 1 k), (j k) -> (i j k) 32x16x64");
}

TEST(SignaturesTest, Matmul) {
  EXPECT_EQ(Text(MatmulSignature({2, 3, 4}, {1, 4, 5}, false, false)),
            "(i k j), (1 j l) -> (i k l); j: sum 2x4x3x5");
  EXPECT_EQ(Text(MatmulSignature({4, 3}, {5, 4}, true, true)),
            "(i j), (k i) -> (j k); i: sum 4x3x5");
  EXPECT_EQ(Text(MatmulSignature({4}, {2, 4, 5}, true, false)),
            "(j), (i j k) -> (i k); j: sum 2x4x5");
  EXPECT_EQ(Text(MatmulSignature({4}, {4}, false, false)),
            "(i), (i) -> (); i: sum 4");
}

TEST(SignaturesTest, ReduceTransposeAndWhole) {
  EXPECT_EQ(Text(ReduceSignature({2, 3, 4}, {2, 0}, true, FactorKind::kMax)),
            "(i j k) -> (1 j 1); i: max, k: max 2x3x4");
  EXPECT_EQ(Text(TransposeSignature({2, 3, 4}, {2, 0, 1})),
            "(i j k) -> (k i j) 2x3x4");
  EXPECT_EQ(Text(WholeAlongSignature({{2, 5}}, {{2, 3}}, {1})),
            "(i j) -> (i k); j: whole, k: whole 2x5x3");
}

TEST(SignaturesTest, Reshape) {
  EXPECT_EQ(Text(ReshapeSignature({8, 1, 768}, {8, 12, 64})),
            "(i 1 (j k)) -> (i j k) 8x12x64");
  EXPECT_EQ(Text(ReshapeSignature({6, 4}, {4, 6})),
            "((i j) (m n)) -> ((i k) (l n)); j: whole, k: whole, l: whole, "
            "m: whole 2x3x2x3x2x2");
  EXPECT_EQ(Text(ReshapeSignature({4, 0}, {0})),
            "(i j) -> (k); i: whole, j: whole, k: whole 4x0x0");
}

// The distance between neighbours along each factor, or 0 if it is absent.
Ints FactorStrides(const Signature& signature, const TensorFactors& tensor,
                   const Shape& shape) {
  Ints strides(signature.factors.size(), 0);
  int64_t stride = 1;
  for (size_t dim = shape.size(); dim-- > 0;) {
    const int64_t minor = stride;
    for (size_t i = tensor[dim].size(); i-- > 0;) {
      strides[tensor[dim][i]] = stride;
      stride *= signature.factors[tensor[dim][i]].size;
    }
    EXPECT_EQ(stride / minor, shape[dim]);
  }
  return strides;
}

TEST(SignaturesTest, SharedReshapeFactorsHaveEqualStrides) {
  constexpr int64_t kElements = 120;
  std::vector<Shape> shapes;
  for (int64_t a = 1; a <= kElements; ++a) {
    for (int64_t b = 1; a * b <= kElements; ++b) {
      if (kElements % (a * b) == 0) shapes.push_back({a, b, kElements / a / b});
    }
  }
  for (const Shape& from : shapes) {
    for (const Shape& to : shapes) {
      const Signature signature = ReshapeSignature(from, to);
      const Ints before = FactorStrides(signature, signature.operands[0], from);
      const Ints after = FactorStrides(signature, signature.results[0], to);
      for (size_t i = 0; i < before.size(); ++i) {
        if (signature.factors[i].kind == FactorKind::kWhole) continue;
        ASSERT_EQ(before[i], after[i]) << Text(signature);
      }
    }
  }
}

TEST(SignaturesTest, FusedWeightsSplitInsideTheirParts) {
  EXPECT_EQ(Text(SliceSignature({8, 2304}, {0, 768}, {8, 768}, {1, 1})),
            "(i (k j)) -> (i j); k: whole 8x768x3");
  EXPECT_EQ(Text(ConcatSignature({{8, 4}, {8, 6}}, 1)),
            "(i (k j)), (i (l j)) -> (i (m j)); k: whole, l: whole, m: whole "
            "8x2x2x3x5");
}

TEST(SignaturesTest, SlicesWithoutBlocksAreWhole) {
  EXPECT_EQ(Text(SliceSignature({8}, {0}, {4}, {2})),
            "(i) -> (j); i: whole, j: whole 8x4");
  EXPECT_EQ(Text(SliceSignature({8}, {1}, {4}, {1})),
            "(i) -> (j); i: whole, j: whole 8x4");
}

TEST(SignaturesTest, Gathers) {
  const Signature rows = GatherSignature({9, 4}, {2, 3}, 0, FactorKind::kSum);
  EXPECT_EQ(Text(rows), "(i j), (k l) -> (k l j); i: sum 9x4x2x3");
  EXPECT_TRUE(rows.factors[0].contiguous);
  EXPECT_EQ(Text(GatherElementsSignature({2, 9}, {2, 1}, 1, FactorKind::kSum)),
            "(i j), (i k) -> (i k); j: sum 2x9x1");
}

}  // namespace
}  // namespace regatta::ops
