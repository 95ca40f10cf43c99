#include <functional>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "auto_parallel/dist_attr/operator_dist_attr.h"
#include "auto_parallel/dist_attr/serialize.h"
#include "auto_parallel/dist_attr/tensor_dist_attr.h"
#include "auto_parallel/layout/layout_text.h"
#include "framework/program_desc.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

using Mapping = std::vector<int64_t>;

ProcessMesh Mesh(std::string_view text = "2x3") {
  return *ProcessMesh::Parse(text);
}

std::string Bytes(std::string_view hex) {
  std::string bytes;
  EXPECT_TRUE(absl::HexStringToBytes(hex, &bytes));
  return bytes;
}

TEST(TensorDistAttr, FromAVarIsReplicated) {
  VarDesc var("x");
  var.set_shape({-1, 784});
  const TensorDistAttr attr(var);
  EXPECT_EQ(attr.dims_mapping(), (Mapping{-1, -1}));
  EXPECT_EQ(attr.dynamic_dims(), (std::vector<bool>{true, false}));
  EXPECT_TRUE(attr.process_mesh().empty());
  EXPECT_FALSE(attr.is_partial());
  EXPECT_OK(attr.verify(var.shape()));
  for (VarType type :
       {VarType::kReader, VarType::kLodTensorArray, VarType::kStepScopes,
        VarType::kFeedMinibatch, VarType::kFeedList, VarType::kFetchList}) {
    var.set_type(type);
    EXPECT_EQ(TensorDistAttr(var).dims_mapping(), Mapping{});
  }
}

TEST(TensorDistAttr, VerifyNamesTheCause) {
  using Attr = TensorDistAttr;
  const std::pair<std::function<void(Attr&)>, const char*> cases[] = {
      {[](Attr& a) { a.set_dims_mapping({0}); }, "has length 1"},
      {[](Attr& a) { a.set_dims_mapping({-2, -1}); }, "-2 is negative"},
      {[](Attr& a) { a.set_dims_mapping({2, -1}); }, "2 is past the mesh"},
      {[](Attr& a) { a.set_dims_mapping({int64_t{1} << 32, -1}); }, "is past"},
      {[](Attr& a) { a.set_dims_mapping({1, 1}); }, "1 is used twice"},
      {[](Attr& a) { a.set_partial_status({0}); }, "0 is used twice"},
      {[](Attr& a) { a.set_partial_axes({{1, 0, 2}}, {}); }, "has no part"},
      {[](Attr& a) { a.set_dims({{{2}, {5}}, {}}); }, "not the product 2x5"},
      {[](Attr& a) { a.set_batch_dim(2); }, "batch_dim 2 is outside"},
      {[](Attr& a) { a.set_batch_dim(-3); }, "batch_dim -3 is outside"},
      {[](Attr& a) { a.set_dynamic_dims({true}); }, "dynamic_dims has length"},
      {[](Attr& a) { a.mark_annotated("colour"); }, "field 'colour'"},
  };
  for (const auto& [spoil, cause] : cases) {
    Attr attr(Mesh(), {0, -1});
    attr.set_batch_dim(-2);
    EXPECT_OK(attr.verify({4, 6}));
    spoil(attr);
    EXPECT_TRUE(FailsWith(attr.verify({4, 6}), cause));
    EXPECT_TRUE(FailsWith(attr.ToLayout({4, 6}), cause));
  }
}

TEST(TensorDistAttr, VerifyAllowsAnEmptyMeshAndAScalar) {
  EXPECT_OK(TensorDistAttr({}, {5, -1}).verify({4, 6}));
  EXPECT_TRUE(FailsWith(TensorDistAttr({}, {5, 5}).verify({4, 6}), "twice"));
  EXPECT_TRUE(FailsWith(TensorDistAttr({}, {0}).ToLayout({4}), "process_mesh"));
  EXPECT_OK(TensorDistAttr::verify_batch_dim(7, {}));
}

TEST(TensorDistAttr, FieldChecksLookAtTheirArgument) {
  const TensorDistAttr good(Mesh(), {1, -1});
  EXPECT_TRUE(FailsWith(good.verify_dims_mapping({0, 0}, {4, 6}), "twice"));
  EXPECT_TRUE(FailsWith(good.verify_process_mesh(Mesh("2")), "past the mesh"));
  const TensorDistAttr bad(Mesh(), {2, -1});
  EXPECT_OK(bad.verify_dims_mapping({0, 1}, {4, 6}));
  EXPECT_OK(bad.verify_process_mesh(Mesh("2x2x2")));
}

TEST(TensorDistAttr, HoldsAnyLayout) {
  const ProcessMesh mesh = Mesh("4x3");
  for (const char* text :
       {"[_,_]", "[x,y]", "[y*x,_]", "[_,(3,8:x)]", "[x/2,x%2]", "[x%2,_]+x/2",
        "[_,_]+x*y", "[x,_]+max(y)", "[_,(2:x%2,12:y)]+min(x/2)"}) {
    ASSERT_OK_AND_ASSIGN(const Layout layout, ParseLayout(text, {7, 24}, mesh));
    const TensorDistAttr attr = TensorDistAttr::FromLayout(layout, mesh);
    ASSERT_OK_AND_ASSIGN(const TensorDistAttr parsed,
                         ParseTensorDistAttr(SerializeToString(attr)));
    EXPECT_EQ(parsed, attr) << text;
    ASSERT_OK_AND_ASSIGN(const Layout back, parsed.ToLayout({7, 24}));
    EXPECT_EQ(back, layout) << text;
  }
  EXPECT_EQ(
      TensorDistAttr::FromLayout(*ParseLayout("[y,_]", {7, 2}, mesh), mesh),
      TensorDistAttr(mesh, {1, -1}));
}

TEST(TensorDistAttr, EveryFieldIsComparedCopiedAndStored) {
  using Attr = TensorDistAttr;
  const std::function<void(Attr&)> changes[] = {
      [](Attr& a) { a.set_process_mesh(Mesh("dp=2,tp=2")); },
      [](Attr& a) { a.set_multi_dims_mapping({{1, 0}, {}}); },
      [](Attr& a) { a.set_partial_status({2}); },
      [](Attr& a) { a.set_partial_status({2}, Reduction::kMax); },
      [](Attr& a) { a.set_batch_dim(-1); },
      [](Attr& a) { a.set_dynamic_dims({true, false}); },
      [](Attr& a) { a.set_chunk_id(3); },
  };
  Attr attr;
  for (const auto& change : changes) {
    const Attr before = attr;
    change(attr);
    EXPECT_FALSE(attr == before || before == attr) << attr.ToString();
    Attr annotated = attr;
    annotated.mark_annotated("batch_dim");
    EXPECT_EQ(annotated, attr);
    ASSERT_OK_AND_ASSIGN(const Attr parsed,
                         ParseTensorDistAttr(SerializeToString(annotated)));
    EXPECT_EQ(parsed.ToString(), annotated.ToString());
  }
  EXPECT_EQ(attr.dims_mapping(), (Mapping{1, -1}));
  EXPECT_EQ(attr.ToString(),
            "{process_mesh: {dp=2,tp=2}, dims_mapping: [1*0,-1], partial: "
            "max(2), batch_dim: -1, dynamic_dims: [1,0], chunk_id: 3, "
            "annotated: []}");
}

// The bytes are from Paddle 3.3's serialize_to_string.
TEST(Serialize, MatchesPaddle) {
  const std::string mesh_hex =
      "080208031000100110021003100410051a0264301a026431";
  const std::string tensor_hex =
      "0a18" + mesh_hex + "1202080012001801200120002803";
  const std::string op_hex = "0a2d0a01581228" + tensor_hex +
                             "122f0a034f75741228" + tensor_hex + "1a18" +
                             mesh_hex + "22066d61746d756c28023001";
  const ProcessMesh mesh = Mesh("d0=2,d1=3");
  TensorDistAttr tensor(mesh, {0, -1});
  tensor.set_batch_dim(1);
  tensor.set_dynamic_dims({true, false});
  tensor.set_chunk_id(3);
  OperatorDistAttr op;
  op.set_input_dist_attr("X", tensor);
  op.set_output_dist_attr("Out", tensor);
  op.set_process_mesh(mesh);
  op.set_impl_type("matmul");
  op.set_impl_idx(2);
  op.set_chunk_id(1);

  EXPECT_EQ(SerializeToString(mesh), Bytes(mesh_hex));
  EXPECT_EQ(SerializeToString(tensor), Bytes(tensor_hex));
  EXPECT_EQ(SerializeToString(op), Bytes(op_hex));
  EXPECT_EQ(*ParseProcessMesh(Bytes(mesh_hex)), mesh);
  EXPECT_EQ(*ParseTensorDistAttr(Bytes(tensor_hex)), tensor);
  EXPECT_EQ(*ParseOperatorDistAttr(Bytes(op_hex)), op);
}

TEST(Serialize, ReadsAnOlderDimsMapping) {
  ASSERT_OK_AND_ASSIGN(
      const TensorDistAttr attr,
      ParseTensorDistAttr(Bytes("100110ffffffffffffffffff01")));
  EXPECT_EQ(attr.dims_mapping(), (Mapping{1, -1}));
}

TEST(Serialize, RefusesOtherBytes) {
  EXPECT_TRUE(FailsWith(ParseOperatorDistAttr("\x0a\x7f"), "bytes are not"));
  EXPECT_TRUE(FailsWith(ParseTensorDistAttr(Bytes("a80607")), "reduction 7"));
  EXPECT_TRUE(FailsWith(ParseProcessMesh(Bytes("08021000")), "process ids"));
}

class OperatorDistAttrTest : public testing::Test {
 protected:
  OperatorDistAttrTest() {
    BlockDesc* outer = program_.mutable_block(0);
    outer->Var("w")->set_shape({784, 100});
    BlockDesc* inner = program_.AppendBlock(*outer);
    inner->Var("x")->set_shape({1000, 784});
    inner->Var("out")->set_shape({1000, 100});
    op_ = inner->AppendOp(OpDesc("mul"));
    op_->SetInput("X", {"x", "missing"});
    op_->SetInput("Y", {"w"});
    op_->SetOutput("Out", {"out"});
  }

  ProgramDesc program_;
  OpDesc* op_;
};

TEST_F(OperatorDistAttrTest, FromAnOp) {
  const OperatorDistAttr attr(*op_);
  EXPECT_EQ(attr.input_dist_attr("w")->dims_mapping(), (Mapping{-1, -1}));
  EXPECT_EQ(attr.output_dist_attr("out")->dims_mapping(), (Mapping{-1, -1}));
  EXPECT_EQ(*attr.input_dist_attr("missing"), TensorDistAttr());
  EXPECT_EQ(attr.input_dist_attr("out"), nullptr);
  EXPECT_EQ(attr.op_type(), "mul");
  EXPECT_OK(attr.verify(op_));

  op_->set_type("create_py_reader");
  EXPECT_EQ(*OperatorDistAttr(*op_).input_dist_attr("x"), TensorDistAttr());
  EXPECT_OK(OperatorDistAttr(*op_).verify(op_));
  EXPECT_OK(OperatorDistAttr(OpDesc("outside_any_block")).verify());
}

TEST(OperatorDistAttr, PrintsItsDefaults) {
  EXPECT_EQ(OperatorDistAttr().ToString(),
            "{op_type: default, process_mesh: {}, impl_type: default, "
            "impl_idx: 0, chunk_id: 0,\n  is_recompute: false, "
            "execution_stream: default, scheduling_priority: 0, annotated: "
            "[],\n  inputs: {},\n  outputs: {}}");
}

TEST_F(OperatorDistAttrTest, MeshAndAnnotationsReachTheTensors) {
  OperatorDistAttr attr(*op_);
  attr.set_process_mesh(Mesh());
  attr.set_input_dist_attr("x", TensorDistAttr(Mesh("4"), {0, -1}));
  attr.set_output_dist_attr("out", TensorDistAttr({}, {0, 1}));
  attr.mark_annotated("process_mesh");
  attr.mark_annotated("impl_idx");
  const TensorDistAttr* tensors[] = {attr.input_dist_attr("x"),
                                     attr.input_dist_attr("w"),
                                     attr.output_dist_attr("out")};
  for (const TensorDistAttr* tensor : tensors) {
    EXPECT_EQ(tensor->process_mesh(), Mesh());
    EXPECT_EQ(tensor->annotated(), AnnotatedFields{"process_mesh"});
  }
  EXPECT_OK(attr.verify(op_));
  const OperatorDistAttr annotated = attr;
  attr.clear_annotated();
  EXPECT_FALSE(attr.is_annotated("impl_idx"));
  for (const auto* tensor : tensors) EXPECT_TRUE(tensor->annotated().empty());
  EXPECT_EQ(attr, annotated);
}

TEST_F(OperatorDistAttrTest, Renames) {
  OperatorDistAttr attr(*op_);
  attr.set_input_dist_attr("x", TensorDistAttr({}, {0, -1}));
  EXPECT_OK(attr.rename_input("x", "x"));
  EXPECT_OK(attr.rename_input("x", "w"));
  EXPECT_EQ(attr.input_dist_attr("x"), nullptr);
  EXPECT_EQ(attr.input_dist_attr("w")->dims_mapping(), (Mapping{0, -1}));
  EXPECT_TRUE(FailsWith(attr.rename_output("x", "y"), "no output 'x'"));
  EXPECT_OK(attr.rename_output("out", "y"));
  EXPECT_TRUE(FailsWith(attr.verify(op_), "mul has no output 'y'"));
}

TEST_F(OperatorDistAttrTest, Verifies) {
  OperatorDistAttr attr(*op_);
  attr.set_process_mesh(Mesh());
  const TensorDistAttr vector(Mesh(), {1});
  EXPECT_TRUE(FailsWith(attr.verify_input_dist_attr("w", vector, op_),
                        "input 'w': dims_mapping has length 1"));
  EXPECT_TRUE(FailsWith(attr.verify_output_dist_attr("out", {}, nullptr),
                        "not on the op's process_mesh"));
  attr.set_input_dist_attr("w", vector);
  EXPECT_TRUE(FailsWith(attr.verify(op_), "has length 1"));
  EXPECT_OK(attr.verify(nullptr));
  EXPECT_OK(attr.verify_input_dist_attr("w", {Mesh(), {0, 1}}, op_));
  EXPECT_TRUE(FailsWith(attr.verify_process_mesh(Mesh("6")), "past the mesh"));
  attr.mark_annotated("colour");
  EXPECT_TRUE(FailsWith(attr.verify(), "field 'colour'"));
}

TEST(OperatorDistAttr, EveryFieldIsComparedCopiedAndStored) {
  using Attr = OperatorDistAttr;
  const std::function<void(Attr&)> changes[] = {
      [](Attr& a) { a.set_process_mesh(Mesh()); },
      [](Attr& a) { a.set_input_dist_attr("x", {{}, {0}}); },
      [](Attr& a) { a.set_output_dist_attr("x", {{}, {1}}); },
      [](Attr& a) { a.mutable_input_dist_attr("x")->set_process_mesh({}); },
      [](Attr& a) { a.set_op_type("mul"); },
      [](Attr& a) { a.set_impl_type("matmul"); },
      [](Attr& a) { a.set_impl_idx(1); },
      [](Attr& a) { a.set_chunk_id(2); },
      [](Attr& a) { a.set_is_recompute(true); },
      [](Attr& a) { a.set_execution_stream(""); },
      [](Attr& a) { a.set_scheduling_priority(-1); },
  };
  Attr attr;
  attr.mark_annotated("process_mesh");
  for (const auto& change : changes) {
    const Attr before = attr;
    change(attr);
    EXPECT_FALSE(attr == before || before == attr) << attr.ToString();
    ASSERT_OK_AND_ASSIGN(const Attr parsed,
                         ParseOperatorDistAttr(SerializeToString(attr)));
    EXPECT_EQ(parsed, attr);
    EXPECT_EQ(parsed.ToString(), attr.ToString());
  }
}

}  // namespace
}  // namespace regatta
