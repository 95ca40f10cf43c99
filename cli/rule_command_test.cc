#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cli/command_line.h"
#include "cli/commands.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"

namespace regatta::cli {
namespace {

using Arguments = std::vector<std::string_view>;

absl::StatusOr<std::string> Rule(Arguments arguments) {
  arguments.insert(arguments.begin(), {"rule", "--mesh=2x3"});
  testing::internal::CaptureStdout();
  absl::Status status = RunCommandLine({RuleCommand()}, arguments);
  std::string output = testing::internal::GetCapturedStdout();
  if (!status.ok()) return status;
  return output;
}

TEST(RuleCommandTest, PrintsLayoutsAsJson) {
  std::pair<Arguments, std::string_view> cases[] = {
      {{"softmax_grad", "--in=36x48[y,_];36x48[_,x]", R"(--attrs={"axis":1})"},
       R"({"inputs":["[y,_]","[y,_]"],"outputs":["[y,_]"])"},
      {{"matmul", "--in= 4X6 ; 6x9 ;", "--out=[X, y]"},
       R"({"inputs":["[x,_]","[_,y]"],"outputs":["[x,y]"])"},
      {{"linear_v2", "--in=4x6;6x9;9", "--strategy=((2,3),(3,1),(1,))"},
       R"({"inputs":["[x,y]","[y,_]","[_]+y"],"outputs":["[x,_]+y"])"},
      {{"layer_norm", "--in=4x6[x,y];none;6"},
       R"({"inputs":["[x,_]","none","[_]"],"outputs":["[x,_]","[x]","[x]"])"},
  };
  for (auto& [arguments, start] : cases) {
    arguments.emplace_back("--json");
    ASSERT_OK_AND_ASSIGN(std::string output, Rule(arguments));
    std::erase_if(output, [](char c) { return c == ' ' || c == '\n'; });
    EXPECT_EQ(output.substr(0, start.size()), start);
  }
}

TEST(RuleCommandTest, PrintsTheExampleInTheDocs) {
  ASSERT_OK_AND_ASSIGN(const std::string output,
                       Rule({"matmul", "--in=36x48[x,y];48x8[_,_]"}));
  EXPECT_EQ(output,
            "Factors: (j i), (i k) -> (j k); i: sum\n"
            "  input 0   36x48  [x,y]\n"
            "  input 1   48x8   [y,_]  from [_,_]\n"
            "  output 0  36x8   [x,_]+y\n");
}

TEST(RuleCommandTest, NamesTheCauseOfBadInput) {
  const std::pair<Arguments, std::string_view> cases[] = {
      {{"relu"}, "such as --in="},
      {{"warp", "--in=4"}, "no SPMD rule for 'warp'"},
      {{"relu", "--in=4[q]"}, "--in: tensor 0: layout '[q]'"},
      {{"relu", "--in=4", "--attrs=axis=1"}, "--attrs: expected a JSON object"},
      {{"relu", "--in=4", R"(--attrs={"a":[[1]]})"}, "'a': must be a bool"},
      {{"relu", "--in=4", "--out=[x,y]"}, "the outputs: tensor 0"},
      {{"relu", "--in=4", "--out=[x]", "--strategy=((2,),)"}, "not both"},
      {{"softmax", "--in=4", "--strategy=((2,),)"}, "--strategy: "},
  };
  for (const auto& [arguments, cause] : cases) {
    EXPECT_TRUE(FailsWith(Rule(arguments), cause));
  }
}

}  // namespace
}  // namespace regatta::cli
