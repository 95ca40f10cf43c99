#include "framework/io/pir_reader.h"

#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "framework/io/file.h"
#include "framework/pir_names.h"
#include "framework/program_limits.h"
#include "framework/testing/status_checks.h"
#include "framework/testing/test_files.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

using Names = std::vector<std::string>;

constexpr char kTensor[] =
    R"({"#":"0.t_dtensor","D":[{"#":"0.t_i64"},[-1,2],"NCHW",[],0]})";

std::string Values(const std::vector<int>& ids, const char* key = "%") {
  return absl::StrJoin(ids, ",", [&](std::string* out, int id) {
    absl::StrAppend(out, "{\"", key, "\":", id, ",\"TT\":", kTensor, "}");
  });
}

std::string Region(const Names& ops, const std::vector<int>& arguments = {}) {
  return absl::StrCat(R"({"blocks":[{"args":[)", Values(arguments, "#"),
                      R"(],"ops":[)", absl::StrJoin(ops, ","), "]}]}");
}

std::string Op(const std::string& type, const std::vector<int>& operands,
               const std::vector<int>& results, const Names& regions = {},
               const std::string& attributes = "") {
  return absl::StrCat(R"({"#":")", type, R"(","A":[)", attributes, R"(],"I":[)",
                      Values(operands), R"(],"O":[)", Values(results),
                      R"(],"regions":[)", absl::StrJoin(regions, ","), "]}");
}

std::string Data(const std::string& name, int id) {
  return Op("1.data", {}, {id}, {},
            R"({"N":"name","AT":{"#":"0.a_str","D":")" + name + "\"}}");
}

std::string Program(const Names& ops, int version = 4) {
  return absl::StrCat(R"({"base_code":{"magic":"pir","version":)", version,
                      R"(},"program":{"regions":[)", Region(ops), "]}}");
}

// Each op as "results = type operands".
Names Listing(const BlockDesc& block) {
  Names lines;
  for (const OpDesc& op : block.ops()) {
    lines.push_back(absl::StrCat(absl::StrJoin(op.Output(kPirResults), ","),
                                 " = ", op.type(), " ",
                                 absl::StrJoin(op.Input(kPirOperands), ",")));
  }
  return lines;
}

absl::StatusOr<Attribute> ReadAttribute(const std::string& json) {
  REGATTA_ASSIGN_OR_RETURN(
      const ProgramDesc program,
      ParsePirProgram(
          Program({Op("1.f", {}, {}, {}, R"({"N":"a","AT":)" + json + "}")})));
  return *program.block(0).ops()[0].FindAttr("a");
}

TEST(PirReaderTest, NamesValuesUniquely) {
  ASSERT_OK_AND_ASSIGN(const ProgramDesc program,
                       ParsePirProgram(Program(
                           {Data("x", 1), Op("1.topk", {1, 0}, {2, 0, 3}),
                            Op("3.topk", {3}, {4}), Data("topk_1.out", 5)})));
  EXPECT_EQ(Listing(program.block(0)),
            (Names{"x = pd_op.data ",
                   "topk_0.out,@EMPTY@,topk_0.out2 = pd_op.topk x,@EMPTY@",
                   "topk_1.out_0 = custom_op.topk topk_0.out2",
                   "topk_1.out = pd_op.data "}));
  EXPECT_EQ(program.block(0).FindVar("topk_0.out")->tensor_type().value(),
            (TensorType{DataType::kInt64, {-1, 2}}));
}

TEST(PirReaderTest, RegionsBecomeSubBlocks) {
  const std::string body =
      Region({Op("1.add", {-1, 1}, {3}), Op("2.yield", {3, -2}, {})}, {-1, -2});
  ASSERT_OK_AND_ASSIGN(const ProgramDesc program,
                       ParsePirProgram(Program(
                           {Data("x", 1), Op("1.while", {1}, {2}, {body})})));
  EXPECT_EQ(*program.block(0).ops()[1].FindAttr(kPirRegions),
            Attribute(std::vector<BlockRef>{{1}}));
  const BlockDesc& block = program.block(1);
  EXPECT_EQ(block.parent_index(), 0);
  EXPECT_EQ(block.arguments(), (Names{"while_0.arg0", "while_0.arg1"}));
  EXPECT_EQ(Listing(block), (Names{"add_0.out = pd_op.add while_0.arg0,x",
                                   " = cf.yield add_0.out,while_0.arg1"}));
}

TEST(PirReaderTest, LaterOpsSeeWhatAnInPlaceOpWrote) {
  ASSERT_OK_AND_ASSIGN(
      const ProgramDesc program,
      ParsePirProgram(
          Program({Data("x", 1), Data("y", 2), Op("1.exp_", {1}, {3}),
                   Op("1.exp_", {3}, {4}), Op("1.assign_out_", {1, 2}, {5}),
                   Op("1.if", {2}, {}, {Region({Op("1.relu_", {1}, {6})})}),
                   Op("1.batch_norm_", {1, 2}, {7}), Op("1.tanh", {3}, {8})})));
  const Names lines = Listing(program.block(0));
  EXPECT_EQ(lines[4], "assign_out_0.out = pd_op.assign_out_ exp_1.out,y");
  EXPECT_EQ(lines[5], " = pd_op.if assign_out_0.out");
  EXPECT_EQ(lines[7], "tanh_0.out = pd_op.tanh exp_1.out");
  EXPECT_EQ(Listing(program.block(1)),
            Names{"exp_1.out = pd_op.relu_ exp_1.out"});
}

TEST(PirReaderTest, ReadsEachTypeOfAttribute) {
  const std::pair<std::string, Attribute> cases[] = {
      {R"({"#":"0.a_bool","D":true})", true},
      {R"({"#":"0.a_i32","D":-3})", -3},
      {R"({"#":"0.a_i64","D":9223372036854775807})", INT64_MAX},
      {R"({"#":"0.a_f32","D":0.8999999761581421})", 0.9F},
      {R"({"#":"0.a_f64","D":2})", 2.0},
      {R"({"#":"0.a_f32","VD":"INF"})", HUGE_VALF},
      {R"({"#":"0.a_f64","VD":"-INF"})", -HUGE_VAL},
      {R"({"#":"0.a_c64","D":[1,2]})", Scalar(Complex{1, 2})},
      {R"({"#":"1.a_dtype","D":"int8"})", "int8"},
      {R"({"#":"1.a_intarray","D":[-1,3]})", std::vector<int64_t>{-1, 3}},
      {R"({"#":"1.a_place","D":[1,0,""]})", std::vector<int32_t>{1, 0}},
      {R"({"#":"1.a_scalar","D":["float32",2]})", Scalar(2.0)},
      {R"({"#":"1.a_scalar","D":["int32",2]})", Scalar(int64_t{2})},
      {R"({"#":"0.a_array","D":[]})", std::vector<int32_t>{}},
      {R"({"#":"0.a_array","D":[{"#":"0.a_str","D":"a"}]})", Names{"a"}},
      {R"({"#":"0.a_array","D":[{"#":"0.a_array"}]})",
       OpaqueValue{"0.a_array"}},
      {R"({"#":"4.a_op_dist","D":[]})", OpaqueValue{"4.a_op_dist"}},
  };
  for (const auto& [json, expected] : cases) {
    EXPECT_TRUE(ReadAttribute(json).value() == expected) << json;
  }
  EXPECT_TRUE(std::isnan(
      *ReadAttribute(R"({"#":"0.a_f64","VD":"NAN"})")->get_if<double>()));
  for (const char* json :
       {R"({"#":"0.a_i32","D":4294967296})", R"({"#":"0.a_i64","D":1.5})",
        R"({"#":"0.a_str"})", R"({"#":"1.a_intarray","D":[null]})", "7"}) {
    EXPECT_TRUE(FailsWith(ReadAttribute(json), "op f_0: attribute 'a'"))
        << json;
  }
}

TEST(PirReaderTest, OldFilesGainLaterAttributes) {
  ASSERT_OK_AND_ASSIGN(
      const ProgramDesc program,
      ParsePirProgram(Program({Op("1.repeat_interleave", {}, {})}, 2)));
  EXPECT_EQ(program.version(), 2);
  EXPECT_EQ(program.block(0).ops()[0].Attr<int64_t>("output_size").value(), -1);
}

TEST(PirReaderTest, ReadsWhatPaddleSaved) {
  const std::string json =
      ReadFile("framework/io/testdata/stateful.json").value();
  ASSERT_OK_AND_ASSIGN(const ProgramDesc program, ParsePirProgram(json));
  const BlockDesc& block = program.block(0);
  EXPECT_EQ(block.FindVar("lstm_cell_0.w_0")->trainable(), true);
  EXPECT_EQ(block.FindVar("lstm_cell_0.w_0")->stop_gradient(), false);
  EXPECT_EQ(block.FindVar("generated_tensor_0")->trainable(), false);
  EXPECT_EQ(block.FindVar("create_array_0.out")->type(),
            VarType::kLodTensorArray);
  const VarDesc& weights = *block.FindVar("combine_3.out");
  EXPECT_EQ(weights.type(), VarType::kTuple);
  EXPECT_EQ(weights.elements().at(1).shape(), (std::vector<int64_t>{8, 2}));
  // Paddle names the array as it was before the write.
  EXPECT_EQ(Listing(block)[12],
            "array_read_0.out = pd_op.array_read array_write_0.out,a");

  ExpectDamageIsSurvived(json, 2000, [](const std::string& damaged) {
    return ParsePirProgram(damaged).status();
  });
}

TEST(PirReaderTest, RefusesMalformedPrograms) {
  std::string nested = Op("1.f", {}, {});
  for (int i = 0; i <= kMaxBlockDepth; ++i) {
    nested = Op("1.if", {}, {}, {Region({nested})});
  }
  const std::string inner = Op("1.if", {}, {}, {Region({Op("1.f", {}, {1})})});
  const std::pair<std::string, std::string> cases[] = {
      {Program({}).substr(0, 40), "truncated"},
      {Program({}) + "x", "malformed at byte"},
      {R"({"hidden_size": 768})", "not a Paddle program"},
      {std::string(1'000'000, '['), "JSON is nested deeper"},
      {Program({nested}), "blocks are nested deeper"},
      {Program({}, 5), "version is 5"},
      {Program({Op("1.f", {1}, {1})}), "op f_0: operand 0 is not defined"},
      {Program({inner, Op("1.g", {1}, {})}), "op g_0: operand 0"},
      {Program({Data("x", 1), Data("y", 1)}), "value 1 is defined twice"},
      {Program({Data("x", 1), Data("x", 2)}), "two values are named 'x'"},
      {Program({Data(std::string(2000, 'x'), 1)}), "longer than the limit"},
      {Program({"{}"}), "type is missing"},
      {Program({R"({"#":"1.f"})"}), "lacks its attributes"},
  };
  for (const auto& [json, cause] : cases) {
    EXPECT_TRUE(FailsWith(ParsePirProgram(json), cause));
  }
}

// Paddle reads with nlohmann::json, whose objects do that.
TEST(PirReaderTest, TheLastOfARepeatedKeyCounts) {
  ASSERT_OK_AND_ASSIGN(
      const ProgramDesc program,
      ParsePirProgram(
          Program({R"({"#":"1.first","A":[],"I":[],"O":[],"#":"1.last"})"})));
  EXPECT_EQ(program.block(0).ops()[0].type(), "pd_op.last");
}

TEST(PirReaderTest, ReadsALongProgram) {
  Names ops = {Data("x", 1)};
  for (int id = 1; id < 100'000; ++id)
    ops.push_back(Op("1.relu", {id}, {id + 1}));
  EXPECT_EQ(ParsePirProgram(Program(ops))->CountOps(), 100'000);
}

}  // namespace
}  // namespace regatta
