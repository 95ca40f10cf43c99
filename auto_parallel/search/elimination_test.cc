#include "auto_parallel/search/elimination.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "auto_parallel/search/integer_program.h"
#include "gtest/gtest.h"
#include "ops/defs/example.h"

namespace regatta::search {
namespace {

ChoiceProblem RandomProblem(uint64_t seed) {
  constexpr int kVariables = 7;
  ops::ExampleSource random(seed);
  ChoiceProblem problem;
  for (int i = 0; i < kVariables; ++i)
    problem.sizes.push_back(static_cast<int>(random.Int(1, 3)));
  for (int i = 0; i < 12; ++i) {
    Table& table = problem.tables.emplace_back();
    Ints variables = random.Permutation(kVariables);
    variables.resize(random.Int(1, 3));
    int entries = 1;
    for (const int64_t variable : variables) {
      table.variables.push_back(static_cast<int>(variable));
      entries *= problem.sizes[variable];
    }
    for (; entries > 0; --entries) {
      table.scores.push_back({static_cast<double>(random.Int(0, 20)),
                              static_cast<double>(random.Int(0, 20))});
    }
  }
  return problem;
}

// Fastest first.
std::vector<Score> EveryScore(const ChoiceProblem& problem) {
  std::vector<Score> scores;
  Choices choices(problem.sizes.size());
  for (size_t digit = 0; digit < choices.size();) {
    scores.push_back(problem.ScoreOf(choices));
    for (digit = 0;
         digit < choices.size() && ++choices[digit] == problem.sizes[digit];
         ++digit) {
      choices[digit] = 0;
    }
  }
  std::ranges::sort(scores, {}, &Score::seconds);
  return scores;
}

TEST(EliminationTest, FindsTheMinimumAndAllUnderACeiling) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    const ChoiceProblem problem = RandomProblem(seed);
    const std::vector<Score> scores = EveryScore(problem);
    const auto priced = [](const Score& score) { return score.At(0.5); };
    Elimination elimination(problem, 0.5);
    ASSERT_TRUE(elimination.Run(1e6));
    const double least = priced(std::ranges::min(scores, {}, priced));
    EXPECT_EQ(priced(problem.ScoreOf(elimination.Complete({}))), least);

    const double cutoff = least + 15;
    int visited = 0;
    EXPECT_TRUE(elimination.ForEachUnder(cutoff, [&](const Choices& choices) {
      EXPECT_LT(priced(problem.ScoreOf(choices)), cutoff);
      return ++visited > 0;
    }));
    EXPECT_EQ(visited, std::ranges::count_if(scores, [&](const Score& score) {
                return priced(score) < cutoff;
              }));
  }
}

// Tables of 9 entries are too small for most of these problems.
TEST(EliminationTest, AWideBeamMakesUpForSmallTables) {
  int narrow_misses = 0;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    const ChoiceProblem problem = RandomProblem(seed);
    const double least = EveryScore(problem)[0].seconds;
    const auto found = [&](size_t width) {
      return problem.ScoreOf(Elimination(problem, 0).Approximate(9, width))
          .seconds;
    };
    EXPECT_EQ(found(3000), least);
    EXPECT_LE(found(1), problem.ScoreOf(Choices(problem.sizes.size())).seconds);
    narrow_misses += found(1) > least ? 1 : 0;
  }
  EXPECT_GT(narrow_misses, 0);
}

TEST(IntegerProgramTest, SolvesWhatEliminatingChainsLeaves) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    const ChoiceProblem problem = RandomProblem(seed);
    Elimination chains(problem, 0);
    chains.Run(1e6, 2);
    const Minimum core =
        SolveIntegerProgram(chains.Remainder(), std::nullopt, 1000)
            .value_or(Minimum());
    ASSERT_TRUE(core.is_exact);
    EXPECT_EQ(problem.ScoreOf(chains.Complete(core.choices)).seconds,
              EveryScore(problem)[0].seconds);
  }
}

TEST(IntegerProgramTest, KeepsWithinTheBytes) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    const ChoiceProblem problem = RandomProblem(seed);
    const std::vector<Score> scores = EveryScore(problem);
    const double limit = scores[0].bytes - 10.5;
    const auto best = std::ranges::find_if(
        scores, [&](const Score& score) { return score.bytes <= limit; });
    const Minimum found =
        SolveIntegerProgram(problem, limit, 1000).value_or(Minimum());
    ASSERT_EQ(found.is_exact, best != scores.end());
    if (!found.is_exact) continue;
    EXPECT_EQ(problem.ScoreOf(found.choices).seconds, best->seconds);
    EXPECT_LE(problem.ScoreOf(found.choices).bytes, limit);
  }
}

}  // namespace
}  // namespace regatta::search
