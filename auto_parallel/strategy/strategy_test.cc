#include "auto_parallel/strategy/strategy.h"

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/layout/shard.h"
#include "auto_parallel/reshard/testing/simulation.h"
#include "auto_parallel/strategy/mirror.h"
#include "auto_parallel/strategy/op_strategy.h"
#include "auto_parallel/strategy/reshape_strategy.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

using ops::FactorKind;

// 8x12 times 12x16.
ops::Signature Matmul() {
  return {{{8}, {16}, {12, FactorKind::kSum}},
          {{{0}, {2}}, {{2}, {1}}},
          {{{0}, {1}}}};
}

absl::StatusOr<Assignment> Assign(const ops::Signature& signature,
                                  const char* text, const ProcessMesh& mesh) {
  return AssignStrategy(signature, ParseStrategy(text).value(), mesh);
}

TEST(StrategyTest, ParsesWhatPythonUsersType) {
  EXPECT_EQ(ParseStrategy("((2,1),(1,4))").value(), (Strategy{{2, 1}, {1, 4}}));
  EXPECT_EQ(ParseStrategy(" ( (4, ), (), )\r\n").value(), (Strategy{{4}, {}}));
  EXPECT_EQ(StrategyToString(ParseStrategy("[[2, 1], [1]]").value()),
            "((2,1),(1))");
  for (const char* bad : {"", "(2,1)", "((2,1)", "((2,1))x", "((2 1))", "((,))",
                          "((2,1]]", "(((2)))", "((99999999999999999999))"}) {
    EXPECT_TRUE(FailsWith(ParseStrategy(bad), "is not a strategy")) << bad;
  }
}

TEST(StrategyTest, ConvertsToAndFromLayouts) {
  const struct {
    const char* mesh;
    const char* strategy;
    const char* layouts;
    const char* matrix;
    int64_t repeats;
  } cases[] = {
      {"2x4", "((2,1),(1,4))", "[x,_] [_,y] [x,y]", "2x4", 1},
      {"2x4", "((2,4),(4,1))", "[x,y] [y,_] [x,_]+y", "2x4", 1},
      {"2x4", "((4,1),(1,2))", "[x*y/2,_] [_,y%2] [x*y/2,y%2]", "4x2", 1},
      {"2x3", "((3,1),(1,2))", "[y,_] [_,x] [y,x]", "3x2", 1},
      {"8", "((2,1),(1,1))", "[x/4,_] [_,_] [x/4,_]", "2x4", 4},
      {"8", "((1,1),(1,1))", "[_,_] [_,_] [_,_]", "8", 8},
  };
  const ops::Signature matmul = Matmul();
  for (const auto& c : cases) {
    const ProcessMesh mesh = TestMesh(c.mesh);
    ASSERT_OK_AND_ASSIGN(const Assignment split,
                         Assign(matmul, c.strategy, mesh));
    const Layout a = OperandLayout(matmul, split, 0);
    const Layout b = OperandLayout(matmul, split, 1);
    EXPECT_EQ(
        absl::StrCat(LayoutToString(a, mesh), " ", LayoutToString(b, mesh), " ",
                     LayoutToString(ResultLayout(matmul, split, 0), mesh)),
        c.layouts);
    EXPECT_EQ(RepeatedCalculation(split, mesh), c.repeats);
    ASSERT_OK_AND_ASSIGN(const Strategy strategy, StrategyOf({a, b}));
    EXPECT_EQ(StrategyToString(strategy), c.strategy);
    EXPECT_EQ(
        ShapeToString(DeviceMatrix(matmul, strategy, mesh).value().shape()),
        c.matrix);
  }
}

TEST(StrategyTest, SplitsADimensionOfSeveralFactors) {
  // 24 reshaped to 2x12.
  const ops::Signature reshape{{{2}, {12}}, {{{0, 1}}}, {{{0}, {1}}}};
  const ProcessMesh mesh = TestMesh("2x3");
  ASSERT_OK_AND_ASSIGN(const Assignment split, Assign(reshape, "((6))", mesh));
  EXPECT_EQ(LayoutToString(ResultLayout(reshape, split, 0), mesh), "[x,y]");
  EXPECT_TRUE(FailsWith(Assign(reshape, "((3))", mesh), "into 3 slices"));
}

TEST(StrategyTest, NamesWhatIsWrong) {
  const ProcessMesh mesh = TestMesh("8");
  const std::pair<const char*, const char*> cases[] = {
      {"((2,1))", "input count is 1, but the op's is 2"},
      {"((2,1),(1))", "input 1 has rank 2"},
      {"((0,1),(1,1))", "at least 1 slice"},
      {"((3,1),(1,1))", "(3,1) does not divide the 8 devices"},
      {"((4,1),(1,4))", "(4,1,4) does not divide the 8 devices"},
      {"((1,2),(4,1))", "dimension 1 of input 0 and dimension 0 of input 1"},
  };
  for (const auto& [strategy, cause] : cases) {
    EXPECT_TRUE(FailsWith(Assign(Matmul(), strategy, mesh), cause));
  }
  const ops::Signature softmax{{{8, FactorKind::kWhole}}, {{{0}}}, {{{0}}}};
  EXPECT_TRUE(FailsWith(Assign(softmax, "((2))", mesh), "cannot cut"));
  for (const char* text : {"[_]+x", "[(2,8:x)]"}) {
    EXPECT_TRUE(FailsWith(StrategyOf({TestLayout(text, {16}, mesh)}),
                          "has no strategy"));
  }
}

TEST(MirrorTest, GroupsTheCopiesOfAShard) {
  const ProcessMesh mesh =
      ProcessMesh::Create({2, 4}, {8, 9, 10, 11, 12, 13, 14, 15}).value();
  const auto group = [&](const char* text) {
    return MirrorGroup(TestLayout(text, {8}, mesh), mesh, 13).value();
  };
  EXPECT_EQ(group("[y]"), (std::vector<int64_t>{9, 13}));
  EXPECT_EQ(group("[x*y/2]"), (std::vector<int64_t>{12, 13}));
  EXPECT_EQ(group("[x*y]"), (std::vector<int64_t>{13}));
}

// The loss is the sum of x times w, where row i of x is all i. So the gradient
// of each element of w is 0 + 1 + ... + 7.
TEST(MirrorTest, RepeatedCalculationCountsTheGradientOnce) {
  const ProcessMesh mesh = TestMesh("8");
  const ops::Signature matmul = Matmul();
  for (const char* strategy :
       {"((8,1),(1,1))", "((2,1),(1,1))", "((1,2),(2,2))", "((1,1),(1,1))"}) {
    ASSERT_OK_AND_ASSIGN(const Assignment split,
                         Assign(matmul, strategy, mesh));
    const Layout x = OperandLayout(matmul, split, 0);
    ASSERT_OK_AND_ASSIGN(const std::vector<int64_t> group,
                         MirrorGroup(OperandLayout(matmul, split, 1), mesh, 5));
    int64_t gradient = 0;
    for (int64_t process : group) {
      const Interval rows =
          ShardBounds(x.dim(0)[0], mesh.CoordinatesAt(process));
      for (int64_t row = rows.begin; row < rows.end; ++row) gradient += row;
    }
    EXPECT_EQ(gradient,
              28 * LossGradientDivisor(ResultLayout(matmul, split, 0), mesh))
        << strategy;
  }
}

std::vector<std::string> Candidates(const ReshapeSite& site,
                                    const ProcessMesh& mesh) {
  const auto candidates = ReshapeCandidates(site, mesh, {DataType::kUInt8, 0});
  std::vector<std::string> texts;
  for (const ReshapeCandidate& c : candidates.value()) {
    texts.push_back(absl::StrCat(LayoutToString(c.input, mesh), " ",
                                 LayoutToString(c.output, mesh), " ", c.cost));
  }
  return texts;
}

TEST(ReshapeStrategyTest, TakesItsLayoutsFromAroundIt) {
  using Texts = std::vector<std::string>;
  const ProcessMesh mesh = TestMesh("2");
  ReshapeSite site{{4, 6}, {24}};
  EXPECT_EQ(Candidates(site, mesh), Texts{"[_,_] [_] 0"});

  site.producer = {TestLayout("[x,_]", {4, 6}, mesh),
                   TestLayout("[_,x]", {4, 6}, mesh)};
  EXPECT_EQ(Candidates(site, mesh), (Texts{"[x,_] [_] 12", "[_,x] [_] 12"}));

  site.consumer = {TestLayout("[x]", {24}, mesh)};
  EXPECT_EQ(Candidates(site, mesh), (Texts{"[x,_] [x] 0", "[_,x] [x] 6"}));

  site.producer.clear();
  site.reads_parameter = true;
  EXPECT_EQ(Candidates(site, mesh),
            (Texts{"[x,_] [x] 0", "[_,x] [x] 6", "[_,_] [x] 0"}));

  site.strategy = Strategy{{2, 1}};
  EXPECT_EQ(Candidates(site, mesh), Texts{"[x,_] [x] 0"});
  site.strategy = Strategy{{1, 2}};
  EXPECT_TRUE(FailsWith(ReshapeCandidates(site, mesh), "only the batch"));
  site.strategy = Strategy{{2, 1}, {1}};
  EXPECT_TRUE(FailsWith(ReshapeCandidates(site, mesh), "input count"));
}

}  // namespace
}  // namespace regatta
