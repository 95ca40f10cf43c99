#include "auto_parallel/layout/layout.h"

#include <string>
#include <vector>

#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/layout/shard.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

using Indices = std::vector<int64_t>;

ProcessMesh Mesh(std::string_view text) {
  return ProcessMesh::Parse(text).value();
}

// What a device holds of a product of pieces, one index at a time.
Indices Held(const DimLayout& dim, Coordinates device) {
  Indices held = {0};
  for (const Piece& piece : dim) {
    const Interval bounds = ShardBounds(piece, device);
    Indices finer;
    for (int64_t major : held) {
      for (int64_t i = bounds.begin; i < bounds.end; ++i) {
        finer.push_back(major * piece.size + i);
      }
    }
    held = finer;
  }
  return held;
}

TEST(ProcessMeshTest, ReadsBothSpellings) {
  EXPECT_EQ(Mesh("2x3").ToString(), "x=2,y=3");
  EXPECT_EQ(Mesh(" 2 X 3 "), Mesh("2x3"));
  EXPECT_EQ(Mesh("dp = 2, tp=3").ToString(), "dp=2,tp=3");
  EXPECT_EQ(Mesh("dp=2,tp=3").FindAxis("TP").value(), 1);
}

TEST(ProcessMeshTest, NamesWhatIsWrong) {
  for (const char* text : {"", "2x", "two", "2,3", "dp=2,3", "dp=", "2.5"}) {
    EXPECT_TRUE(FailsWith(ProcessMesh::Parse(text), "is not a mesh")) << text;
  }
  EXPECT_TRUE(FailsWith(ProcessMesh::Parse("2x0"), "at least 1"));
  EXPECT_TRUE(FailsWith(ProcessMesh::Parse("a=2,A=2"), "twice"));
  EXPECT_TRUE(FailsWith(ProcessMesh::Parse("_=2"), "must be a letter"));
  EXPECT_TRUE(FailsWith(ProcessMesh::Parse("65536x65536"), "at most"));
  EXPECT_TRUE(FailsWith(ProcessMesh::Create({2}, {4, 4}), "twice"));
  EXPECT_TRUE(FailsWith(ProcessMesh::Create({2}, {4}), "1 process ids"));
}

TEST(ProcessMeshTest, GivesSubMeshesAndGroups) {
  ASSERT_OK_AND_ASSIGN(const ProcessMesh mesh,
                       ProcessMesh::Create({2, 3}, {9, 8, 7, 6, 5, 4}));
  EXPECT_EQ(mesh.SubMesh(0, 1)->ToString(), "y=3 on [6,5,4]");
  EXPECT_EQ(mesh.SubMesh(1, 2)->ToString(), "x=2 on [7,4]");
  EXPECT_EQ(mesh.Group(5, {0}).value(), (Indices{8, 5}));
  EXPECT_EQ(mesh.Group(5, {1, 0}).value(), (Indices{9, 6, 8, 5, 7, 4}));
  EXPECT_TRUE(FailsWith(mesh.Group(0, {0}), "not in the mesh"));
  EXPECT_TRUE(FailsWith(mesh.SubMesh(1, 3), "no index 3"));
}

TEST(ShardTest, BoundsAreBalancedAndNested) {
  const auto sizes = [](std::string_view mesh_text, std::string_view text,
                        int64_t size) {
    const ProcessMesh mesh = Mesh(mesh_text);
    const Layout layout = ParseLayout(text, {size}, mesh).value();
    Indices result;
    for (int64_t position = 0; position < mesh.size(); ++position) {
      result.push_back(ShardShape(layout, mesh.CoordinatesAt(position))[0]);
    }
    return result;
  };
  EXPECT_EQ(sizes("5", "[x]", 12), (Indices{3, 3, 2, 2, 2}));
  EXPECT_EQ(sizes("4", "[x]", 6), (Indices{2, 2, 1, 1}));
  EXPECT_EQ(sizes("2x2", "[x*y]", 6), (Indices{2, 1, 2, 1}));
  EXPECT_EQ(sizes("4", "[x/2*x%2]", 6), (Indices{2, 1, 2, 1}));
  EXPECT_EQ(sizes("3", "[x]", 2), (Indices{1, 1, 0}));
}

TEST(ShardTest, InnerFactorGivesSeveralRuns) {
  const Layout qkv = ParseLayout("[(3,4:x)]", {12}, Mesh("2")).value();
  EXPECT_EQ(ShardRuns(qkv.dim(0), {1}), (Runs{{2, 4}, {6, 8}, {10, 12}}));
}

TEST(LayoutTextTest, RoundTripsInSimplestForm) {
  const ProcessMesh mesh = Mesh("4x3");
  const auto simplest = [&](std::string_view text) {
    return LayoutToString(ParseLayout(text, {8, 36}, mesh).value(), mesh);
  };
  for (const char* text : {"[x,_]", "[_,y*x]", "[_,_]+x*y", "[x,_]+max(y)",
                           "[x/2,x%2]", "[_,(3,12:y)]", "[_,(9:x,4)]"}) {
    EXPECT_EQ(simplest(text), text);
  }
  EXPECT_EQ(simplest(" [ X , _ ] + Y "), "[x,_]+y");
  EXPECT_EQ(simplest("[_,_]+y+x"), "[_,_]+x*y");
  EXPECT_EQ(simplest("[(2:x/2,4:x%2),(6:y,6)]"), "[x,y]");
}

TEST(LayoutTextTest, NamesWhatIsWrong) {
  const std::pair<const char*, const char*> cases[] = {
      {"x,_", "expected '['"},
      {"[x,_", "expected ']'"},
      {"[x,]", "expected a mesh axis"},
      {"[x,_]y", "expected the end"},
      {"[q,_]", "no axis 'q'"},
      {"[x,x]", "x is used twice"},
      {"[x,_]+x%2", "x is used twice"},
      {"[x]", "has 1 dimensions"},
      {"[x%3,_]", "no part of size 3"},
      {"[x/0,_]", "expected a number"},
      {"[(3,3:x),_]", "size 8, not 3x3"},
      {"[_,_]+x+max(y)", "two different ways"},
  };
  for (const auto& [text, cause] : cases) {
    EXPECT_TRUE(FailsWith(ParseLayout(text, {8, 36}, Mesh("4x3")), cause));
  }
}

void ExpectSameElements(const DimLayout& a, const DimLayout& b,
                        const ProcessMesh& mesh) {
  for (int64_t position = 0; position < mesh.size(); ++position) {
    const Ints device = mesh.CoordinatesAt(position);
    ASSERT_EQ(Held(a, device), Held(b, device));
  }
}

TEST(LayoutTest, SimplifyingAndCuttingMoveNoElement) {
  const ProcessMesh mesh = Mesh("4x3");
  const AxisPart x{0, 1, 4};
  const AxisPart high{0, 2, 2};
  const AxisPart low{0, 1, 2};
  const AxisPart y{1, 1, 3};
  const std::pair<Axes, Axes> splits[] = {
      {{x}, {}},       {{}, {x}},         {{x}, {y}},        {{y, x}, {}},
      {{high}, {low}}, {{high, low}, {}}, {{low}, {high, y}}};
  int cuts = 0;
  for (int64_t a : {0, 1, 2, 3, 4, 6, 12}) {
    for (int64_t b : {1, 2, 3, 4, 5, 12}) {
      for (const auto& [major, minor] : splits) {
        const DimLayout dim = {{a, major}, {b, minor}};
        ExpectSameElements(dim, Simplify(dim), mesh);
        for (int64_t head = 1; head <= a * b; ++head) {
          if (a * b % head != 0) continue;
          const auto cut = CutExactly(dim, {head, a * b / head});
          if (!cut) continue;
          DimLayout joined = (*cut)[0];
          joined.insert(joined.end(), (*cut)[1].begin(), (*cut)[1].end());
          ExpectSameElements(dim, joined, mesh);
          ++cuts;
        }
      }
    }
  }
  EXPECT_GT(cuts, 500);
  EXPECT_FALSE(CutExactly({{12, {x}}}, {3, 4}).has_value());
  EXPECT_EQ(CutExactly({{8, {x}}}, {2, 4}),
            (std::vector<DimLayout>{{{2, {high}}}, {{4, {low}}}}));
}

}  // namespace
}  // namespace regatta
