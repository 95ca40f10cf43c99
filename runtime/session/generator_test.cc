#include "runtime/session/generator.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "auto_parallel/layout/layout_text.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/defs/cache.h"
#include "runtime/ranks/plan_codec.h"
#include "runtime/ranks/rank_server.h"
#include "runtime/session/session.h"

namespace regatta {
namespace {

using Rows = std::vector<std::vector<int64_t>>;

// Its input is fixed as 8 rows of 16 tokens.
LoadedModel TinyGpt() {
  return LoadedModel::Open("examples/tiny_gpt/model.json").value();
}

PlanOptions OneDevice() { return {.request = {*ProcessMesh::Parse("1")}}; }

std::vector<Prompt> PromptsOf(const Rows& rows) {
  std::vector<Prompt> prompts;
  for (const std::vector<int64_t>& row : rows) {
    prompts.push_back({row, "row " + std::to_string(prompts.size())});
  }
  return prompts;
}

Rows Finish(Generator& generator, size_t prompts) {
  Rows rows(prompts);
  while (!generator.is_done()) {
    const std::vector<NewToken> drawn = generator.Next().value();
    for (const auto& [prompt, token] : drawn) rows[prompt].push_back(token);
  }
  return rows;
}

// By one whole forward pass for each token.
std::vector<int64_t> Greedy(Session& session, std::vector<int64_t> row,
                            int count) {
  for (int made = 0; made < count; ++made) {
    std::vector<int64_t> ids = row;
    ids.resize(size_t{8} * 16);
    const std::vector<double> logits =
        session.Run({Tensor::FromInts({DataType::kInt64, {8, 16}}, ids)})
            ->outputs[0]
            .tensor.ToDoubles();
    const auto last = logits.begin() + (std::ssize(row) - 1) * 256;
    row.push_back(std::max_element(last, last + 256) - last);
  }
  return {row.end() - count, row.end()};
}

TEST(GeneratorTest, MorePromptsThanRowsGiveTheForwardPassesTokens) {
  Rows prompts;
  for (int64_t length = 1; length <= 11; ++length) {
    prompts.emplace_back();
    for (int64_t i = 0; i < length; ++i)
      prompts.back().push_back(length * 20 + i);
  }
  Session session(TinyGpt(), {OneDevice()});
  Rows wanted;
  for (const auto& row : prompts) wanted.push_back(Greedy(session, row, 6));
  for (const int64_t microbatches : {1, 4}) {
    PlanOptions plan = OneDevice();
    plan.request.microbatches = microbatches;
    ASSERT_OK_AND_ASSIGN(
        const auto generator,
        Generator::Create(TinyGpt(), plan, {}, StartRankServers));
    ASSERT_OK(generator->Start(PromptsOf(prompts), {.tokens = 6}));
    EXPECT_EQ(Finish(*generator, prompts.size()), wanted);
  }
}

// Counts the calls that compile.
class CountingPool : public WorkerPool {
 public:
  CountingPool(std::unique_ptr<WorkerPool> inner, int& compiled)
      : inner_(std::move(inner)), compiled_(compiled) {}

  absl::StatusOr<std::string> Call(std::string_view request) override {
    if (!std::holds_alternative<RunCall>(*Decode<RankCall>(request))) {
      ++compiled_;
    }
    return inner_->Call(request);
  }

 private:
  std::unique_ptr<WorkerPool> inner_;
  int& compiled_;
};

TEST(GeneratorTest, NewTokensAndNewPromptsCompileNothingAndCopyNoCache) {
  int compiled = 0;
  const auto start = [&](WorkerPoolOptions options) {
    return absl::StatusOr<std::unique_ptr<WorkerPool>>(
        std::make_unique<CountingPool>(*StartRankServers(std::move(options)),
                                       compiled));
  };
  ASSERT_OK_AND_ASSIGN(const auto generator,
                       Generator::Create(TinyGpt(), OneDevice(), {}, start));
  ASSERT_OK(generator->Start(PromptsOf({{1, 2, 3}}), {}));
  EXPECT_GT(std::exchange(compiled, 0), 0);
  const Rows first = Finish(*generator, 1);
  EXPECT_EQ(first[0].size(), 14);
  ASSERT_OK(generator->Start(PromptsOf({{9, 8, 7, 6}, {1, 2, 3}}),
                             {.end_tokens = {{first[0][0]}}}));
  EXPECT_EQ(Finish(*generator, 2)[1], std::vector<int64_t>{first[0][0]});
  EXPECT_EQ(compiled, 0);
  // The caches count as saved, and the arena has no room for a copy of one.
  constexpr int64_t kCacheBytes = int64_t{8} * 16 * 64 * 4;
  EXPECT_LT(generator->ranks()[0].arena_bytes, 5 * kCacheBytes);
}

TEST(GeneratorTest, BadPromptsAreRefusedWithTheirPlaceBeforeRanksStart) {
  ASSERT_OK_AND_ASSIGN(const auto generator,
                       Generator::Create(TinyGpt(), OneDevice(), {}, nullptr));
  const auto message = [&](const Rows& rows, int64_t tokens) {
    return std::string(
        generator->Start(PromptsOf(rows), {.tokens = tokens}).message());
  };
  EXPECT_EQ(message({{1}, {}}, 1), "row 1 has no tokens");
  EXPECT_EQ(message({{1}, {2, 256}}, 1),
            "row 1: token 256 at index 1 is out of range for a vocabulary of "
            "256");
  EXPECT_EQ(message({{1}, {2, 3, 4}}, 15),
            "row 1 has 3 tokens, but the model has 16 positions, so at most 14 "
            "new tokens can follow, not 15");
}

TEST(GeneratorTest, TheCacheIsSplitWithTheHeadsAndNeverMoves) {
  PlanOptions plan{.request = {*ProcessMesh::Parse("2x2")},
                   .cache_positions = 16};
  plan.request.pins = *ParsePins("*.qkv.w=[_,y];ids=[x,_]");
  const LoadedModel loaded = TinyGpt();
  ASSERT_OK_AND_ASSIGN(Planner planner, Planner::Create(loaded.model(), plan));
  ASSERT_OK_AND_ASSIGN(const ops::DecoderIo io,
                       ops::FindDecoderIo(loaded.model()));
  for (const int64_t count : {1, 16}) {
    ASSERT_OK_AND_ASSIGN(const SegmentPlan planned,
                         planner.Plan(ops::DecodeShapes(io, 8, count)));
    const ir::Function& function = planned.step.module().function;
    const Plan& forward = planned.step.forward;
    const std::vector<bool> is_cache = ops::FindCaches(function);
    int reads = 0;
    for (size_t index = 0; index < function.ops.size(); ++index) {
      const ir::ValueIds& inputs = function.ops[index].inputs;
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (!is_cache[inputs[i]]) continue;
        ++reads;
        const Layout& held = forward.LayoutOf(inputs[i]);
        EXPECT_EQ(LayoutToString(held, plan.request.mesh), "[x,_,y,_]");
        EXPECT_TRUE(forward.layouts[forward.SplitOf(index).operands[i]] ==
                    held);
      }
    }
    EXPECT_EQ(reads, 8);
  }
}

}  // namespace
}  // namespace regatta
