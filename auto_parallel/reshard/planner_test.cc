#include "auto_parallel/reshard/planner.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/layout/shard.h"
#include "auto_parallel/reshard/cost.h"
#include "auto_parallel/reshard/mesh_change.h"
#include "auto_parallel/reshard/reshape.h"
#include "auto_parallel/reshard/testing/simulation.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

constexpr DataType kFloat = DataType::kFloat32;

int64_t LargerEnd(const Layout& from, const Layout& to) {
  return std::max(LargestShardBytes(from, kFloat),
                  LargestShardBytes(to, kFloat));
}

TEST(PlanReshardTest, ChoosesTheExpectedSteps) {
  const struct {
    const char* mesh;
    Shape shape;
    const char* from;
    const char* to;
    const char* steps;
    int64_t elements_moved;
  } cases[] = {
      {"2x2", {4, 4}, "[x,_]", "[x,_]", "", 0},
      {"2x2", {4, 4}, "[_,_]", "[x,y]", "slice(x*y) [x,y]", 0},
      {"4", {5, 10}, "[_,_]", "[x,_]", "slice(x) [x,_]", 0},
      {"4", {5, 10}, "[x,_]", "[_,_]", "all_gather(x) [_,_]", 60},
      {"2", {4, 5}, "[_,_]+x", "[_,x]", "reduce_scatter(x) [_,x]", 12},
      {"4", {8, 8}, "[x,_]", "[_,x]", "all_to_all(x) [_,x]", 12},
      {"2x2", {4, 4}, "[x,y]", "[y,x]", "permute(x*y) [y,x]", 4},
      {"2x2", {4, 4}, "[x,_]", "[y,_]", "permute(x*y) [y,_]", 8},
      {"4x4", {256, 256}, "[_,_]+x", "[_,_]", "all_reduce(x) [_,_]", 98304},
      {"2x2", {}, "[]+max(x*y)", "[]", "all_reduce(x*y) []", 2},
      {"2", {4}, "[x]", "[_]+x", "make_partial(x) [_]+x", 0},
      {"4", {8}, "[x]", "[x/2]", "all_gather(x%2) [x/2]", 2},
      {"2", {16}, "[(2,8:x)]", "[x]", "all_to_all(x) [x]", 4},
      {"2x3",
       {10},
       "[x*y]",
       "[y*x]",
       "all_gather(x*y) [_]; slice(y*x) [y*x]",
       10},
      {"1x2", {4}, "[x]+y", "[_]", "all_reduce(y) [_]", 4},
      {"2", {0, 4}, "[_,x]", "[x,_]", "slice(_) [x,_]", 0},
  };
  for (const auto& c : cases) {
    const ProcessMesh mesh = TestMesh(c.mesh);
    const Layout from = TestLayout(c.from, c.shape, mesh);
    const Layout to = TestLayout(c.to, c.shape, mesh);
    ASSERT_OK_AND_ASSIGN(const auto steps, PlanReshard(from, to, mesh));
    EXPECT_EQ(Describe(steps, mesh), c.steps);
    EXPECT_EQ(CommunicatedBytes(steps, kFloat), 4 * c.elements_moved)
        << c.steps;
    EXPECT_OK(CheckSteps(steps, from, to, mesh));
  }
}

TEST(PlanReshardTest, NeverHoldsMoreThanTheLargerEnd) {
  const struct {
    const char* mesh;
    Shape shape;
    const char* from;
    const char* to;
    int64_t peak_elements;
  } cases[] = {
      {"x=4,y=2", {16, 16, 16}, "[y,_,x]", "[_,x*y,_]", 512},
      {"2x3", {12, 12}, "[x,y]", "[y,x]", 24},
      {"4x6", {12, 12}, "[x,y]", "[y,x]", 6},
      {"2", {6, 4}, "[(3,2:x),_]", "[x,_]", 12},
  };
  for (const auto& c : cases) {
    const ProcessMesh mesh = TestMesh(c.mesh);
    const Layout from = TestLayout(c.from, c.shape, mesh);
    const Layout to = TestLayout(c.to, c.shape, mesh);
    ASSERT_OK_AND_ASSIGN(const auto steps, PlanReshard(from, to, mesh));
    EXPECT_EQ(PeakBytesPerDevice(steps, kFloat), 4 * c.peak_elements)
        << Describe(steps, mesh);
    EXPECT_OK(CheckSteps(steps, from, to, mesh));
  }
}

TEST(PlanReshardTest, RandomLayoutsWithPiecesAndAxisPartsAreRight) {
  uint64_t seed = 0;
  for (const char* text : {"6", "12", "4x2", "1x4x3", "2x2x2x2", "8x4"}) {
    const ProcessMesh mesh = TestMesh(text);
    for (const Shape& shape :
         {Shape{24}, {12, 8}, {6, 5, 4}, {2, 1, 9}, {3, 0}}) {
      for (int i = 0; i < 30; ++i) {
        const Layout from = RandomLayout(shape, mesh, true, ++seed);
        const Layout to = RandomLayout(shape, mesh, true, ++seed);
        ASSERT_OK_AND_ASSIGN(const auto steps,
                             PlanReshard(from, to, mesh, {kFloat, 4}));
        ASSERT_OK(CheckSteps(steps, from, to, mesh));
      }
    }
  }
}

// These meshes have too many primes to search exhaustively.
TEST(PlanReshardTest, EvenShardsOnLargeMeshesStayWithinTheLargerEnd) {
  const struct {
    const char* mesh;
    Shape shape;
    bool runs;
  } cases[] = {{"4x6x2", {48, 48}, true},
               {"a=2,b=2,c=2,d=2,e=2", {32, 32}, true},
               {"16x16x16", {4096, 4096, 4096}, false},
               {"8x6x10", {480, 480, 480, 480}, false},
               {"a=4,b=2,c=8,d=2,e=3,f=2,g=4,h=2", {6144, 6144, 6144}, false}};
  uint64_t seed = 0;
  for (const auto& c : cases) {
    const ProcessMesh mesh = TestMesh(c.mesh);
    for (int i = 0; i < 100; ++i) {
      const Layout from = RandomLayout(c.shape, mesh, false, ++seed);
      const Layout to = RandomLayout(c.shape, mesh, false, ++seed);
      ASSERT_OK_AND_ASSIGN(const auto steps, PlanReshard(from, to, mesh));
      ASSERT_OK(c.runs ? CheckSteps(steps, from, to, mesh)
                       : CheckChain(steps, from, to));
      EXPECT_LE(PeakBytesPerDevice(steps, kFloat), LargerEnd(from, to))
          << LayoutToString(from, mesh) << "; " << Describe(steps, mesh);
    }
  }
}

TEST(PlanReshardTest, RefusesBadInput) {
  const ProcessMesh mesh = TestMesh("2");
  const Layout split = TestLayout("[y]", {4}, TestMesh("2x2"));
  EXPECT_TRUE(FailsWith(
      PlanReshard(Layout::Replicated({4}), Layout::Replicated({5}), mesh),
      "shape 4 to 5"));
  EXPECT_TRUE(FailsWith(PlanReshard(Layout::Replicated({4}), split, mesh),
                        "not on mesh"));
  EXPECT_TRUE(FailsWith(
      PlanReshape(Layout::Replicated({4}), Layout::Replicated({2, 3}), mesh),
      "numbers of elements differ"));
  EXPECT_TRUE(FailsWith(PlanMeshChange(Layout(), mesh, Layout(), ProcessMesh()),
                        "empty mesh"));
}

void CheckReshape(const ReshapePlan& plan, const Layout& from, const Layout& to,
                  const ProcessMesh& mesh) {
  ASSERT_OK(CheckSteps(plan.before, from, plan.input, mesh));
  ASSERT_OK(CheckSteps(plan.after, plan.output, to, mesh));
  std::vector<Tensor> shards =
      Distribute(Counting(from.shape()), plan.input, mesh);
  for (int64_t i = 0; i < mesh.size(); ++i) {
    const Shape shape = ShardShape(plan.output, mesh.CoordinatesAt(i));
    ASSERT_EQ(NumElements(shape), shards[i].num_elements());
    shards[i] = shards[i].Reshaped(shape);
  }
  ASSERT_OK(CheckShards(shards, Counting(to.shape()), plan.output, mesh));
}

TEST(PlanReshapeTest, ReshapesWhereItIsCheapest) {
  const struct {
    Shape old_shape;
    const char* from;
    Shape new_shape;
    const char* to;
    int64_t elements_moved;
    int64_t peak_elements;
  } cases[] = {
      {{4, 6}, "[x,_]", {24}, "[x]", 0, 12},
      {{4, 6}, "[_,x]", {24}, "[x]", 6, 12},
      {{6, 4}, "[x,_]", {4, 6}, "[x,_]", 0, 12},
      // Neither end lines up with the other shape, but the leading 2 does.
      {{6, 4}, "[_,x]", {4, 6}, "[_,x]", 12, 12},
      // Nothing lines up: gather, then slice.
      {{3, 5}, "[x,_]", {5, 3}, "[x,_]", 10, 15},
  };
  const ProcessMesh mesh = TestMesh("2");
  for (const auto& c : cases) {
    const Layout from = TestLayout(c.from, c.old_shape, mesh);
    const Layout to = TestLayout(c.to, c.new_shape, mesh);
    ASSERT_OK_AND_ASSIGN(const ReshapePlan plan, PlanReshape(from, to, mesh));
    EXPECT_EQ(CommunicatedBytes(plan, kFloat), 4 * c.elements_moved);
    EXPECT_EQ(PeakBytesPerDevice(plan, kFloat), 4 * c.peak_elements);
    CheckReshape(plan, from, to, mesh);
  }
}

TEST(PlanReshapeTest, RandomLayoutsAreRight) {
  const std::vector<std::vector<Shape>> families = {
      {{24}, {4, 6}, {6, 4}, {3, 1, 8}, {2, 3, 4}},
      {{}, {1}, {1, 1}},
      {{0}, {3, 0}}};
  uint64_t seed = 0;
  for (const char* text : {"4", "2x3", "2x2x2"}) {
    const ProcessMesh mesh = TestMesh(text);
    for (const std::vector<Shape>& shapes : families) {
      for (size_t i = 0; i < 4 * shapes.size() * shapes.size(); ++i) {
        const Layout from =
            RandomLayout(shapes[i % shapes.size()], mesh, true, ++seed);
        const Layout to = RandomLayout(
            shapes[i / shapes.size() % shapes.size()], mesh, true, ++seed);
        ASSERT_OK_AND_ASSIGN(const auto plan, PlanReshape(from, to, mesh));
        ASSERT_NO_FATAL_FAILURE(CheckReshape(plan, from, to, mesh));
      }
    }
  }
}

TEST(PlanMeshChangeTest, ReducesBeforeSending) {
  const ProcessMesh two = TestMesh("2");
  const ProcessMesh three = TestMesh("3");
  ASSERT_OK_AND_ASSIGN(const MeshChangePlan plan,
                       PlanMeshChange(TestLayout("[_]+x", {12}, two), two,
                                      TestLayout("[x]", {12}, three), three));
  EXPECT_EQ(Describe(plan.before, two), "reduce_scatter(x) [x]");
  EXPECT_TRUE(plan.after.empty());
  EXPECT_EQ(plan.message_bytes, 6 * 4);
  EXPECT_EQ(plan.communicated_bytes, (6 + 6) * 4);
  EXPECT_EQ(plan.peak_bytes_per_device, 12 * 4);
}

}  // namespace
}  // namespace regatta
