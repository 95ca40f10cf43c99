// examples/custom_op, on a model that is nothing but its op.

#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "framework/io/file.h"
#include "framework/io/npz.h"
#include "framework/program_desc.h"
#include "framework/program_proto.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "tests/ranks/process.h"

namespace regatta {
namespace {

constexpr char kStock[] = "cli/regatta";
constexpr char kCustom[] = "examples/custom_op/regatta";

class CustomOpTest : public testing::Test {
 protected:
  void SetUp() override {
    ProgramDesc program;
    BlockDesc& block = *program.mutable_block(0);
    block.Var("x")->set_shape({-1, -1, 2, 2});
    block.Var("means")->set_shape({-1, -1, 1, 1});
    const auto append = [&](const char* type, const char* in, const char* out) {
      OpDesc* op = block.AppendOp(OpDesc(type));
      op->SetInput("X", {in});
      op->SetOutput("Out", {out});
      return op;
    };
    append("feed", "feed", "x")->SetAttr("col", 0);
    append("gap", "x", "means");
    append("fetch", "means", "fetch")->SetAttr("col", 0);
    ASSERT_OK(WriteFile(model_, SerializeProgram(program).value()));

    std::vector<double> counting(24);
    std::iota(counting.begin(), counting.end(), 0);
    const Tensor x =
        Tensor::FromDoubles({DataType::kFloat32, {3, 2, 2, 2}}, counting);
    ASSERT_OK(WriteNpz(inputs_, {{"x", x}}));
  }

  Command RunOnTwoRanks(const std::string& binary) const {
    return {binary,       "run",      model_, "--mesh=2",
            "--nosearch", "--inputs", inputs_};
  }

  const std::string model_ = testing::TempDir() + "/model.pdmodel";
  const std::string inputs_ = testing::TempDir() + "/inputs.npz";
};

TEST_F(CustomOpTest, StockCommandNamesTheOp) {
  Process process(RunOnTwoRanks(kStock));
  EXPECT_EQ(process.Wait(), 2);
  EXPECT_TRUE(absl::StrContains(process.err(), "gap")) << process.err();
}

TEST_F(CustomOpTest, FactorsDecideWhatIsSplit) {
  const struct {
    std::string layout;
    bool stays_split;
  } cases[] = {{"[x,_,_,_]", true}, {"[_,x,_,_]", true}, {"[_,_,x,_]", false}};
  for (const auto& [layout, stays_split] : cases) {
    SCOPED_TRACE(layout);
    const std::string outputs = absl::StrCat(testing::TempDir(), "/", layout);
    Process process(RunOnTwoRanks(kCustom) +
                    Command{"--shard=x=" + layout, "--outputs", outputs});
    ASSERT_EQ(process.Wait(), 0) << process.err();
    EXPECT_EQ(absl::StrContains(process.out(), "Communication  none"),
              stays_split)
        << process.out();
    EXPECT_EQ(ReadNpz(outputs).value().at(0).tensor,
              Tensor::FromDoubles({DataType::kFloat32, {3, 2, 1, 1}},
                                  {1.5, 5.5, 9.5, 13.5, 17.5, 21.5}));
  }
}

}  // namespace
}  // namespace regatta
