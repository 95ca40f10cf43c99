#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cli/command_line.h"
#include "cli/commands.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "nlohmann/json.hpp"

namespace regatta::cli {
namespace {

using Flags = std::vector<std::string_view>;

// Flags that are not given have valid values.
absl::StatusOr<std::string> Reshard(Flags flags) {
  for (std::string_view usual :
       {"--mesh=2", "--tensor=4", "--from=[x]", "--to=[_]"}) {
    const auto is_given = [&](std::string_view flag) {
      return flag.starts_with(usual.substr(0, usual.find('=') + 1));
    };
    if (std::ranges::none_of(flags, is_given)) flags.push_back(usual);
  }
  flags.insert(flags.begin(), "reshard");
  testing::internal::CaptureStdout();
  absl::Status status = RunCommandLine({ReshardCommand()}, flags);
  std::string output = testing::internal::GetCapturedStdout();
  if (!status.ok()) return status;
  return output;
}

TEST(ReshardCommandTest, PrintsStepsAndCostsAsJson) {
  const struct {
    Flags flags;
    std::vector<std::string> kinds;
    int64_t communicated;
    int64_t peak;
  } cases[] = {
      {{"--from=[x,_]", "--to=[x,_]"}, {}, 0, 48},
      {{"--from=[x,_]", "--to=[_,x]", "--dtype=int64"}, {"all_to_all"}, 48, 96},
      {{"--from=[x,_]", "--to=[_]", "--to-tensor=24"},
       {"reshape", "all_gather"},
       48,
       96},
      {{"--from=[_,_]+x", "--to=[_,p]", "--to-mesh=p=3"},
       {"reduce_scatter", "send"},
       96,
       96},
  };
  for (const auto& c : cases) {
    Flags flags = c.flags;
    flags.insert(flags.end(), {"--tensor=4x6", "--json"});
    ASSERT_OK_AND_ASSIGN(const std::string output, Reshard(flags));
    const auto json = nlohmann::json::parse(output);
    std::vector<std::string> kinds;
    for (const auto& step : json.at("steps")) kinds.push_back(step.at("kind"));
    EXPECT_EQ(kinds, c.kinds);
    EXPECT_EQ(json.at("communicated_bytes").get<int64_t>(), c.communicated);
    EXPECT_EQ(json.at("peak_bytes_per_device").get<int64_t>(), c.peak);
  }
}

TEST(ReshardCommandTest, PrintsTheTableInTheDocs) {
  ASSERT_OK_AND_ASSIGN(
      const std::string output,
      Reshard({"--mesh=2x3", "--tensor=12x12", "--from=[x,y]", "--to=[y,x]"}));
  EXPECT_EQ(output,
            "  step        over  from     to       communicated  shard\n"
            "  all_to_all  x     [x,y]    [_,y*x]  48 B          96 B\n"
            "  all_to_all  y*x   [_,y*x]  [y*x,_]  80 B          96 B\n"
            "  all_to_all  x     [y*x,_]  [y,x]    48 B          96 B\n"
            "3 steps. The busiest device communicates 176 B, and the largest "
            "shard is 96 B.\n");
}

TEST(ReshardCommandTest, NamesTheFlagThatIsWrong) {
  const std::pair<const char*, const char*> cases[] = {
      {"--tensor=", "--tensor=12x12"},
      {"--tensor=4y", "--tensor: "},
      {"--from=[y]", "--from: "},
      {"--to=[x,x]", "--to: "},
      {"--dtype=real", "--dtype: "},
      {"--to-mesh=0", "--to-mesh: "},
      {"--to-tensor=5", "cannot reshape 4 to 5"}};
  for (const auto& [flag, cause] : cases) {
    const auto result = Reshard({flag});
    EXPECT_TRUE(FailsWith(result, cause));
    EXPECT_EQ(ExitStatusOf(result.status()), 2);
  }
}

}  // namespace
}  // namespace regatta::cli
