#include "runtime/session/sampling.h"

#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Draws from logits whose softmax is `given`, and expects the weights `wanted`.
void ExpectDistribution(const std::vector<double>& given,
                        const SamplingOptions& options,
                        const std::vector<double>& wanted) {
  constexpr int kRows = 100;
  constexpr int kSteps = 100;
  constexpr double kDraws = kRows * kSteps;
  std::vector<float> logits;
  logits.reserve(given.size());
  for (const double p : given)
    logits.push_back(static_cast<float>(std::log(p) + 7));
  std::vector<double> counts(given.size());
  for (int row = 0; row < kRows; ++row) {
    for (int step = 0; step < kSteps; ++step) {
      ++counts[SampleToken(logits, options, row, step).value()];
    }
  }
  double total = 0;
  for (const double weight : wanted) total += weight;
  for (size_t token = 0; token < given.size(); ++token) {
    const double p = wanted[token] / total;
    EXPECT_NEAR(counts[token], p * kDraws, 4 * std::sqrt(kDraws * p * (1 - p)))
        << "token " << token;
  }
}

TEST(SamplingTest, GreedyTakesTheFirstOfTheBest) {
  EXPECT_EQ(SampleToken({1, 3, -kInfinity, 3}, {}, 0, 0).value(), 1);
}

TEST(SamplingTest, TemperatureIsAPowerOfTheProbabilities) {
  ExpectDistribution({0.1, 0.4, 0, 0.2, 0.3}, {1}, {1, 4, 0, 2, 3});
  ExpectDistribution({0.1, 0.4, 0, 0.2, 0.3}, {0.5}, {1, 16, 0, 4, 9});
}

TEST(SamplingTest, TopKKeepsTies) {
  ExpectDistribution({0.1, 0.4, 0.2, 0.3}, {1, 2}, {0, 4, 0, 3});
  ExpectDistribution({0.1, 0.5, 0.2, 0.2}, {1, 2}, {0, 5, 2, 2});
}

TEST(SamplingTest, TopPKeepsTheTokenThatReachesIt) {
  const std::vector<double> given = {0.1, 0.4, 0.2, 0.3};
  ExpectDistribution(given, {.temperature = 1, .top_p = 0.71}, {0, 4, 2, 3});
  ExpectDistribution(given, {.temperature = 1, .top_p = 0.69}, {0, 4, 0, 3});
  ExpectDistribution(given, {.temperature = 1, .top_p = 0}, {0, 1, 0, 0});
  // The best has 4/7 of what top-k leaves, and 16/30 at this temperature.
  ExpectDistribution(given, {1, 2, 0.55}, {0, 1, 0, 0});
  ExpectDistribution(given, {0.5, 0, 0.5}, {0, 1, 0, 0});
}

TEST(SamplingTest, TheSeedTheRowAndTheStepEachChangeTheDraw) {
  const std::vector<float> flat(10'000, 0);
  const auto draw = [&](uint64_t seed, int64_t row, int64_t step) {
    return SampleToken(flat, {.temperature = 1, .seed = seed}, row, step)
        .value();
  };
  const int64_t first = draw(0, 0, 0);
  EXPECT_EQ(first, draw(0, 0, 0));
  EXPECT_NE(first, draw(1, 0, 0));
  EXPECT_NE(first, draw(0, 1, 0));
  EXPECT_NE(first, draw(0, 0, 1));
  EXPECT_NE(draw(0, 1, 0), draw(0, 0, 1));
}

TEST(SamplingTest, APenaltyLowersTheLogitsOfSeenTokens) {
  std::vector<float> logits = {4, -4, 4, -4};
  PenalizeRepetition({0, 1}, {.repetition_penalty = 2}, absl::MakeSpan(logits));
  EXPECT_EQ(logits, (std::vector<float>{2, -8, 4, -4}));
}

TEST(SamplingTest, LogitsThatAreNotNumbersFail) {
  for (const float bad : {kInfinity, std::nanf("")}) {
    EXPECT_FALSE(SampleToken({0, bad}, {}, 0, 0).ok());
  }
  EXPECT_FALSE(SampleToken({-kInfinity, -kInfinity}, {1}, 0, 0).ok());
}

}  // namespace
}  // namespace regatta
