// Convolution and pooling, against their definitions and on halo shards.

#include <algorithm>
#include <limits>
#include <vector>

#include "framework/base/selection.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/defs/testing/examples.h"

namespace regatta::ops {
namespace {

constexpr int kSeeds = 150;

// The indices of `shape`, in row-major order.
std::vector<Ints> Indices(const Shape& shape) {
  std::vector<Ints> indices(NumElements(shape), shape);
  for (int64_t flat = 0; flat < std::ssize(indices); ++flat) {
    int64_t rest = flat;
    for (size_t dim = shape.size(); dim-- > 0; rest /= shape[dim]) {
      indices[flat][dim] = rest % shape[dim];
    }
  }
  return indices;
}

// -1 outside the shape.
int64_t Flat(const Ints& index, const Shape& shape) {
  int64_t flat = 0;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (index[dim] < 0 || index[dim] >= shape[dim]) return -1;
    flat = flat * shape[dim] + index[dim];
  }
  return flat;
}

// The element under `tap` when the window is at `position`.
Ints Under(Ints position, const Ints& tap, const ir::Attrs& attrs) {
  for (size_t dim = 2; dim < position.size(); ++dim) {
    const Ints& dilations = attrs.IntList("dilations");
    position[dim] = position[dim] * attrs.IntList("strides")[dim - 2] +
                    tap[dim] * (dilations.empty() ? 1 : dilations[dim - 2]) -
                    attrs.IntList("pads_before")[dim - 2];
  }
  return position;
}

std::vector<double> ConvByDefinition(const OpExample& use, const Shape& result,
                                     bool transposed) {
  const std::vector<double> x = use.inputs[0].ToDoubles();
  const std::vector<double> w = use.inputs[1].ToDoubles();
  const Shape& filter = use.inputs[1].shape();
  const Shape& image = transposed ? result : use.inputs[0].shape();
  const std::vector<Ints> positions =
      Indices(transposed ? use.inputs[0].shape() : result);
  const std::vector<Ints> taps = Indices(filter);
  std::vector<double> sums(NumElements(result));
  for (size_t p = 0; p < positions.size(); ++p) {
    for (size_t t = 0; t < taps.size(); ++t) {
      if (taps[t][0] != positions[p][1]) continue;
      const int64_t group = taps[t][0] * use.attrs.Int("groups") / filter[0];
      Ints index = Under(positions[p], taps[t], use.attrs);
      index[1] = group * filter[1] + taps[t][1];
      const int64_t at = Flat(index, image);
      if (at >= 0) sums[transposed ? at : p] += w[t] * x[transposed ? p : at];
    }
  }
  return sums;
}

TEST(WindowsTest, ConvolutionsMatchTheirDefinition) {
  for (const bool transposed : {false, true}) {
    const char* type = transposed ? "conv_transpose" : "conv";
    for (int seed = 0; seed < kSeeds; ++seed) {
      const OpExample use = DrawExample(type, seed);
      ASSERT_OK_AND_ASSIGN(const auto results, RunOp(type, use));
      ASSERT_EQ(results[0].ToDoubles(),
                ConvByDefinition(use, results[0].shape(), transposed))
          << type << ", seed " << seed;
    }
  }
}

bool IsCounted(const Ints& index, const Shape& shape, const ir::Attrs& attrs) {
  if (!attrs.Has("counted_before")) return Flat(index, shape) >= 0;
  for (size_t dim = 2; dim < shape.size(); ++dim) {
    if (index[dim] < -attrs.IntList("counted_before")[dim - 2] ||
        index[dim] >= shape[dim] + attrs.IntList("counted_after")[dim - 2]) {
      return false;
    }
  }
  return true;
}

Tensor PoolByDefinition(const OpExample& use, const TensorType& result) {
  const std::vector<double> x = use.inputs[0].ToDoubles();
  const Shape& shape = use.inputs[0].shape();
  Shape window = use.attrs.IntList("window");
  window.insert(window.begin(), {1, 1});
  std::vector<double> pooled;
  for (const Ints& position : Indices(result.shape)) {
    double sum = 0;
    double largest = result.dtype == DataType::kFloat32
                         ? std::numeric_limits<float>::lowest()
                         : std::numeric_limits<double>::lowest();
    int count = 0;
    for (const Ints& tap : Indices(window)) {
      const Ints index = Under(position, tap, use.attrs);
      count += IsCounted(index, shape, use.attrs);
      if (const int64_t at = Flat(index, shape); at >= 0) {
        sum += x[at];
        largest = std::max(largest, x[at]);
      }
    }
    pooled.push_back(
        use.attrs.String("mode") == "max" ? largest : sum / std::max(count, 1));
  }
  return Tensor::FromDoubles(result, pooled);
}

TEST(WindowsTest, PoolingMatchesItsDefinition) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    const OpExample use = DrawExample("pool", seed);
    ASSERT_OK_AND_ASSIGN(const auto results, RunOp("pool", use));
    ASSERT_EQ(results[0].ToDoubles(),
              PoolByDefinition(use, results[0].type()).ToDoubles())
        << "seed " << seed;
  }
}

// Paddle 3.3's avg_pool with window 3, stride 2, padding 1 and ceil_mode.
TEST(WindowsTest, AveragesAsPaddleDoesInCeilMode) {
  OpExample use{
      {Tensor::FromInts({DataType::kFloat32, {1, 1, 6}}, {1, 2, 3, 4, 5, 6})},
      {{"mode", "avg"},
       {"window", Ints{3}},
       {"strides", Ints{2}},
       {"pads_before", Ints{1}},
       {"pads_after", Ints{2}}}};
  EXPECT_EQ(RunOp("pool", use).value()[0].ToDoubles(),
            std::vector<double>({1.5, 3, 5, 6}));
  use.attrs.Set("counted_before", Ints{1});
  use.attrs.Set("counted_after", Ints{1});
  EXPECT_EQ(RunOp("pool", use).value()[0].ToDoubles(),
            std::vector<double>({1, 3, 5, 3}));
  use.attrs.Set("counted_after", Ints{3});
  EXPECT_TRUE(FailsWith(RunOp("pool", use), "more than 'pads_after'"));
}

TEST(WindowsTest, ConvolutionSizesAndFlops) {
  const ir::Attrs attrs = {{"strides", Ints{2}},
                           {"dilations", Ints{2}},
                           {"pads_before", Ints{1}},
                           {"pads_after", Ints{2}},
                           {"groups", 2}};
  const TensorType image{DataType::kFloat32, {5, 4, 10}};
  const TensorType filter{DataType::kFloat32, {6, 2, 3}};
  const TensorType positions{DataType::kFloat32, {5, 6, 5}};
  const OpDef& conv = *FindOp("conv");
  const OpDef& transposed = *FindOp("conv_transpose");
  EXPECT_EQ(conv.infer({image, filter}, attrs).value()[0], positions);
  EXPECT_EQ(transposed.infer({positions, filter}, attrs).value()[0], image);
  EXPECT_EQ(conv.flops({{image, filter}, {positions}, attrs}), 2 * 150 * 6);
  EXPECT_EQ(transposed.flops({{positions, filter}, {image}, attrs}),
            2 * 150 * 6);
  EXPECT_EQ(conv.signature({{image, filter}, {positions}, attrs}).ToString(),
            "(j (i k) m), ((i l) k n) -> (j (i l) m); k: sum, m: window, "
            "n: whole");
  EXPECT_TRUE(
      FailsWith(conv.infer({positions, filter}, attrs), "does not suit"));
  EXPECT_TRUE(
      FailsWith(conv.infer({{DataType::kFloat32, {5, 4, 1}}, filter}, attrs),
                "a window of 5 is wider"));
}

Tensor Part(const Tensor& tensor, int dim, Interval part) {
  Selection selection;
  for (int64_t size : tensor.shape()) {
    const Interval run =
        std::ssize(selection) == dim ? part : Interval{0, size};
    selection.push_back(run.size() > 0 ? Runs{run} : Runs{});
  }
  return Select(tensor, selection);
}

// Computes `part` of one image dimension of the result from what it reads.
void CheckShard(const OpDef& def, const OpExample& use, const Tensor& result,
                int dim, Interval part) {
  const std::vector<TensorType> inputs = TypesOf(use.inputs);
  const std::vector<TensorType> outputs = {result.type()};
  const OpView whole{inputs, outputs, use.attrs};
  const Signature signature = def.signature(whole);
  const int factor = signature.results[0][dim][0];
  const auto [size, extent, stride, pad] = *signature.factors[factor].window;
  const Interval read = {
      std::clamp<int64_t>(part.begin * stride - pad, 0, size),
      std::clamp<int64_t>((part.end - 1) * stride - pad + extent, 0, size)};

  OpExample local = use;
  local.inputs[0] = Part(use.inputs[0], dim, read);
  const Tensor expected = Part(result, dim, part);
  Ints sizes;
  for (const Factor& each : signature.factors) sizes.push_back(each.size);
  sizes[factor] = part.size();
  std::vector<Ints> input_offsets(inputs.size(), Ints(result.rank(), 0));
  Ints output_offsets(result.rank(), 0);
  input_offsets[0][dim] = read.begin;
  output_offsets[dim] = part.begin;
  def.localize(whole,
               {TypesOf(local.inputs),
                {expected.type()},
                sizes,
                input_offsets,
                {output_offsets}},
               local.attrs);
  ASSERT_OK_AND_ASSIGN(const auto results, RunOp(def.type, local));
  ASSERT_TRUE(results[0] == expected)
      << use.attrs.ToString() << " became " << local.attrs.ToString();
}

TEST(WindowsTest, EveryRunOfResultsFollowsFromItsHalo) {
  for (const char* type : {"conv", "pool"}) {
    for (int seed = 0; seed < kSeeds; ++seed) {
      const OpExample use = DrawExample(type, seed);
      const Tensor result = RunOp(type, use).value()[0];
      if (result.num_elements() == 0) continue;
      const int dim = 2 + seed % (result.rank() - 2);
      for (int64_t end = 1; end <= result.shape()[dim]; ++end) {
        for (int64_t begin = 0; begin < end; ++begin) {
          ASSERT_NO_FATAL_FAILURE(
              CheckShard(*FindOp(type), use, result, dim, {begin, end}));
        }
      }
    }
  }
}

}  // namespace
}  // namespace regatta::ops
