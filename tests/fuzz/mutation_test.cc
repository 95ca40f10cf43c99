// The fuzz targets without libFuzzer: seeded mutations of their seeds.

#include <cstdint>
#include <string>

#include "absl/strings/escaping.h"
#include "framework/testing/status_checks.h"
#include "framework/testing/test_files.h"
#include "gtest/gtest.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/targets.h"

namespace regatta::fuzz {
namespace {

using MutationTest =
    testing::TestWithParam<std::pair<const std::string, Target>>;

TEST_P(MutationTest, AcceptsOrRefusesAsBadInput) {
  constexpr uint32_t kRounds = 2000;
  const Target& target = GetParam().second;
  const std::string folder = MakeTestFolder();
  ASSERT_OK_AND_ASSIGN(const Seeds seeds, target.seeds(folder));
  for (const std::string& seed : seeds) EXPECT_OK(target.run(seed, folder));

  uint32_t accepted = 0;
  for (uint32_t round = 0; round < kRounds; ++round) {
    std::string bytes = seeds[round % seeds.size()];
    for (uint32_t i = 0; i <= round / seeds.size() % 3; ++i) {
      bytes = Mutate(bytes, (3 * round + i) * 2'654'435'761U);
    }
    const absl::Status status = target.run(bytes, folder);
    ASSERT_FALSE(IsFault(status)) << status << "\n" << absl::CEscape(bytes);
    accepted += status.ok() ? 1 : 0;
  }
  // The mutations must reach both the first checks and the last.
  EXPECT_GT(accepted, kRounds / 50);
  EXPECT_LT(accepted, kRounds * 9 / 10);
}

INSTANTIATE_TEST_SUITE_P(All, MutationTest, testing::ValuesIn(TargetsByName()),
                         [](const auto& info) { return info.param.first; });

}  // namespace
}  // namespace regatta::fuzz
