#include "runtime/session/packing.h"

#include <algorithm>
#include <random>
#include <set>
#include <tuple>
#include <vector>

#include "gtest/gtest.h"

namespace regatta {
namespace {

// Each token has a number of its own, and predicts the next.
std::vector<TokenRow> Draw(int64_t count, int64_t longest,
                           std::mt19937& random) {
  std::vector<TokenRow> samples(count);
  int64_t token = 1;
  for (TokenRow& sample : samples) {
    for (auto size = 1 + random() % longest; size-- > 0; ++token) {
      sample.ids.push_back(token);
      sample.targets.push_back(size == 0 ? kIgnoredLabel : token + 1);
    }
  }
  return samples;
}

// For each label that counts: it, and the tokens that its document has so far.
using Contexts = std::set<std::tuple<int64_t, std::vector<int64_t>>>;

Contexts ContextsOf(const Batch& batch) {
  const std::vector<int64_t> ids = batch.arrays[0].tensor.ToInts();
  const std::vector<int64_t> positions = batch.arrays[1].tensor.ToInts();
  const std::vector<int64_t> labels = batch.arrays[2].tensor.ToInts();
  Contexts contexts;
  std::vector<int64_t> seen;
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    if (i % batch.arrays[0].tensor.shape()[1] == 0 ||
        positions[i] != positions[i - 1] + 1) {
      seen.clear();
    }
    EXPECT_EQ(positions[i], std::ssize(seen));
    seen.push_back(ids[i]);
    if (labels[i] != kIgnoredLabel) contexts.emplace(labels[i], seen);
  }
  return contexts;
}

Packing PackingOf(int64_t batch, int64_t length, int64_t rows) {
  return {.batch = batch,
          .length = length,
          .microbatches = 2,
          .has_positions = true,
          .packed_rows = rows,
          .max_positions = length};
}

TEST(PackingTest, KeepsEachContextAndStaysWithinThePlan) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const int64_t rows = 2 * (trial % 3);
    const int64_t length = 1 + trial % 41;
    const std::vector<TokenRow> samples = Draw(1 + trial % 8, length, random);
    const Batch batch = Pack(samples, PackingOf(8, length, rows));
    Contexts expected;
    int64_t tokens = 0;
    for (const TokenRow& sample : samples) {
      tokens += sample.size();
      for (auto end = sample.ids.begin() + 1; end != sample.ids.end(); ++end) {
        expected.emplace(*end, std::vector(sample.ids.begin(), end));
      }
    }
    EXPECT_EQ(ContextsOf(batch), expected);
    EXPECT_EQ(batch.tokens, tokens);
    EXPECT_LE(batch.arrays[0].tensor.num_elements(), 8 * length);
    EXPECT_EQ(batch.arrays[0].tensor.shape()[0] % 2, 0);
  }
}

TEST(PackingTest, OneLongSampleDoesNotPadAllBatches) {
  // The plan has a microbatch for each sample, since they might all be as long.
  Packing packing = PackingOf(32, 2048, 32);
  packing.microbatches = 32;
  packing.drops_microbatches = true;
  std::mt19937 random(3);
  std::set<Shape> shapes;
  int64_t tokens = 0;
  int64_t places = 0;
  for (int step = 0; step < 100; ++step) {
    std::vector<TokenRow> samples = Draw(32, 400, random);
    if (step % 2 == 0) samples[7] = Draw(1, 2048, random)[0];
    const Batch batch = Pack(samples, packing);
    EXPECT_LE(batch.arrays[0].tensor.shape()[1], 2048);
    shapes.insert(batch.arrays[0].tensor.shape());
    tokens += batch.tokens;
    places += batch.arrays[0].tensor.num_elements();
  }
  EXPECT_LE(shapes.size(), 10);
  EXPECT_LT(places, tokens * 6 / 5);
}

TEST(PackingTest, NeedsFewShapesAndLittlePadding) {
  std::mt19937 random(2);
  std::set<Shape> shapes;
  int64_t tokens = 0;
  int64_t places = 0;
  for (int step = 0; step < 200; ++step) {
    const Batch batch = Pack(Draw(16, 512, random), PackingOf(16, 512, 2));
    shapes.insert(batch.arrays[0].tensor.shape());
    tokens += batch.tokens;
    places += batch.arrays[0].tensor.num_elements();
  }
  EXPECT_LE(shapes.size(), 8);
  EXPECT_LT(places, tokens * 6 / 5);
}

}  // namespace
}  // namespace regatta
