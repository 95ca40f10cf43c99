#include "runtime/session/session.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "auto_parallel/layout/layout_text.h"
#include "framework/io/file.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/models/decoder.h"

namespace regatta {
namespace {

Session TinyGpt(const SessionOptions& options) {
  return {LoadedModel::Open("examples/tiny_gpt/model.json").value(), options};
}

const ops::InputShapes kShapes = {{"ids", {8, 16}}};

TEST(SessionTest, AnnotationsPinTensorsAndAreDumped) {
  const ProcessMesh mesh = *ProcessMesh::Parse("2x2");
  SessionOptions options{.plan = {.request = {mesh}},
                         .ranks = {.dump_dir = testing::TempDir()}};
  options.plan.annotations.tensors["ids"] = TensorDistAttr(mesh, {1, -1});
  ASSERT_OK_AND_ASSIGN(const SegmentPlan compiled,
                       TinyGpt(options).Compile(kShapes));
  const Layout& ids = compiled.step.forward.LayoutOf(
      compiled.step.module().function.inputs[0].value);
  EXPECT_EQ(LayoutToString(ids, mesh), "[y,_]");
  ASSERT_OK_AND_ASSIGN(
      const std::string dumped,
      ReadFile(options.ranks.dump_dir + "/model-dist-attrs.txt"));
  EXPECT_NE(dumped.find("ids: {process_mesh: {x=2,y=2}, dims_mapping: [1,-1]"),
            std::string::npos);
  EXPECT_NE(dumped.find("annotated: [dims_mapping]"), std::string::npos);
}

TEST(SessionTest, LaterSizesKeepTheSearchedWeights) {
  const std::string prefix = testing::TempDir() + "/any_batch";
  ASSERT_OK(models::WriteDecoder({.layers = 2,
                                  .hidden = 64,
                                  .heads = 4,
                                  .vocabulary = 50,
                                  .sequence = 4,
                                  .batch = -1},
                                 prefix, true)
                .status());
  // The weights take 414 KB.
  Session session(LoadedModel::Open(prefix).value(),
                  {.plan = {.request = {*ProcessMesh::Parse("2")},
                            .search = true,
                            .memory_limit = 350'000}});
  std::vector<Layout> first;
  for (const int64_t rows : {1, 6, 1}) {
    ASSERT_OK_AND_ASSIGN(
        const SegmentPlan compiled,
        session.Compile({{"ids", {rows, 4}}, {"labels", {rows, 4}}}));
    std::vector<Layout> layouts;
    for (const ir::Binding& weight :
         compiled.step.module().function.parameters) {
      layouts.push_back(compiled.step.forward.LayoutOf(weight.value));
    }
    if (first.empty()) first = layouts;
    EXPECT_TRUE(layouts == first);
  }
  EXPECT_FALSE(std::ranges::all_of(first, &Layout::is_replicated));
}

TEST(SessionTest, AnOpRunsOnItsAnnotatedStream) {
  SessionOptions options{.plan = {.request = {*ProcessMesh::Parse("1")}},
                         .ranks = {.profile = true}};
  options.plan.fused_attention = false;
  ASSERT_OK_AND_ASSIGN(const SegmentPlan plain,
                       TinyGpt(options).Compile(kShapes));
  // The annotation alone keeps attention as plain ops.
  options.plan.fused_attention.reset();
  const std::string name = std::ranges::find(plain.step.module().function.ops,
                                             "softmax", &ir::Op::type)
                               ->origin->name;
  options.plan.annotations.ops[name].set_execution_stream("side");
  const Tensor ids = Tensor::FromDoubles({DataType::kInt64, {8, 16}},
                                         std::vector<double>(128, 3));
  ASSERT_OK_AND_ASSIGN(const RunResult result, TinyGpt(options).Run({ids}));
  const auto& tasks = result.ranks[0].tasks;
  const auto task = std::ranges::find(tasks, "side", &TaskProfile::stream);
  ASSERT_NE(task, tasks.end());
  EXPECT_EQ(task->name, name);
}

}  // namespace
}  // namespace regatta
