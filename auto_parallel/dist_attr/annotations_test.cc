#include "auto_parallel/dist_attr/annotations.h"

#include <memory>
#include <vector>

#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/propagate/propagate.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

using Mapping = std::vector<int64_t>;

// h = linear(x, w), lowered to two core ops; out = relu(h).
class AnnotationsTest : public testing::Test {
 protected:
  AnnotationsTest() {
    const ir::ValueId x = function_.AddValue({.shape = {4, 6}});
    const ir::ValueId w = function_.AddValue({.shape = {6, 9}});
    const auto linear = std::make_shared<ir::Origin>("linear", "h");
    const auto relu = std::make_shared<ir::Origin>("relu", "out");
    const auto add = [&](const char* type, const ir::ValueIds& inputs,
                         const std::shared_ptr<ir::Origin>& origin) {
      return function_.AddOp({.type = type, .inputs = inputs, .origin = origin},
                             {TensorType{.shape = {4, 9}}})[0];
    };
    const ir::ValueId h = add("neg", {add("matmul", {x, w}, linear)}, linear);
    function_.inputs = {{"x", x}};
    function_.parameters = {{"w", w}};
    function_.activations = {{"h", h}};
    function_.outputs = {{"out", add("relu", {h}, relu)}};
  }

  absl::StatusOr<std::vector<PinnedValue>> Resolve(
      const std::vector<Pin>& pins = {}) const {
    return ResolveAnnotations(wishes_, *ResolvePins(pins, function_, mesh_),
                              function_, mesh_);
  }

  ProcessMesh mesh_ = *ProcessMesh::Parse("2x3");
  ir::Function function_;
  Annotations wishes_;
};

TEST_F(AnnotationsTest, WishesShapeThePlanAndComeBackAnnotated) {
  wishes_.tensors["x"] = TensorDistAttr({}, {0, -1});
  OperatorDistAttr& linear = wishes_.ops["h"];
  linear.set_process_mesh(mesh_);
  linear.set_input_dist_attr("w", TensorDistAttr({}, {-1, 1}));
  linear.mutable_input_dist_attr("w")->mark_annotated("dims_mapping");
  linear.set_output_dist_attr("h", TensorDistAttr({}, {-1, -1}));  // No wish.
  linear.set_execution_stream("side");
  linear.set_scheduling_priority(-2);
  linear.set_is_recompute(true);

  ASSERT_OK(ApplyScheduling(wishes_, function_));
  for (int op : {0, 1}) {
    EXPECT_EQ(function_.ops[op].origin->execution_stream, "side");
    EXPECT_EQ(function_.ops[op].origin->scheduling_priority, -2);
    EXPECT_TRUE(function_.ops[op].origin->is_recompute);
  }
  ASSERT_OK_AND_ASSIGN(const auto pinned, Resolve());
  const std::vector<PlannedOp> planned =
      PlannedDistAttrs(function_, Propagate(function_, mesh_, pinned), pinned);

  ASSERT_EQ(planned.size(), 2);
  const OperatorDistAttr& first = planned[0].dist_attr;
  EXPECT_EQ(first.annotated(),
            (AnnotatedFields{"execution_stream", "is_recompute",
                             "scheduling_priority"}));
  EXPECT_EQ(first.input_dist_attrs().size(), 2);
  EXPECT_TRUE(first.input_dist_attr("x")->is_annotated("dims_mapping"));
  EXPECT_EQ(first.input_dist_attr("w")->dims_mapping(), (Mapping{-1, 1}));
  EXPECT_EQ(first.output_dist_attr("h")->dims_mapping(), (Mapping{0, 1}));
  EXPECT_FALSE(first.output_dist_attr("h")->is_annotated("dims_mapping"));
  EXPECT_EQ(planned[1].dist_attr.execution_stream(), "default");
  EXPECT_TRUE(ToString(planned).starts_with("h: {op_type: linear"));
}

TEST_F(AnnotationsTest, APinOverridesAnAnnotation) {
  wishes_.tensors["x"] = TensorDistAttr(mesh_, {0, -1});
  ASSERT_OK_AND_ASSIGN(const auto pinned, Resolve({{"x", "[_,y]"}}));
  ASSERT_EQ(pinned.size(), 1);
  EXPECT_EQ(LayoutToString(pinned[0].layout, mesh_), "[_,y]");
}

TEST_F(AnnotationsTest, NamesOfOtherStagesAreSkipped) {
  wishes_.tensors["later"] = wishes_.tensors["x"] = {mesh_, {0, -1}};
  wishes_.ops["later"] = {};
  const ir::Binding others[] = {{"later"}, {"x"}};
  EXPECT_OK(ApplyScheduling(wishes_, function_, others));
  ASSERT_OK_AND_ASSIGN(
      const auto pinned,
      ResolveAnnotations(wishes_, {}, function_, mesh_, others));
  EXPECT_EQ(pinned.size(), 1);
}

TEST_F(AnnotationsTest, RefusesWhatCannotBeHonoured) {
  wishes_.tensors = {{"y", {}}};
  EXPECT_TRUE(FailsWith(Resolve(), "annotation on 'y': no input"));
  wishes_.tensors = {{"x", {{}, {0}}}};
  EXPECT_TRUE(FailsWith(Resolve(), "'x': dims_mapping has length 1"));
  wishes_.tensors = {{"x", {*ProcessMesh::Parse("6"), {0, -1}}}};
  EXPECT_TRUE(FailsWith(Resolve(), "but the model runs on x=2,y=3"));
  wishes_.tensors = {{"x", {{}, {0, -1}}}};
  wishes_.tensors["x"].set_partial_status({1});
  EXPECT_TRUE(FailsWith(Resolve(), "cannot be partial"));

  wishes_.tensors["x"].clean_partial_status();
  TensorDistAttr other({}, {-1, 0});
  other.mark_annotated("dims_mapping");
  wishes_.ops["h"].set_input_dist_attr("x", other);
  EXPECT_TRUE(FailsWith(Resolve(), "a different layout"));
  wishes_.ops["nothing"] = {};
  EXPECT_TRUE(FailsWith(ApplyScheduling(wishes_, function_), "op 'nothing'"));
}

}  // namespace
}  // namespace regatta
