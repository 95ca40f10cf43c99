#include "framework/testing/test_files.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>

#include "framework/testing/damage.h"
#include "gtest/gtest.h"

namespace regatta {

namespace fs = std::filesystem;

std::string MakeTestFolder() {
  std::string path = testing::TempDir() + "modèle XXXXXX";
  EXPECT_NE(mkdtemp(path.data()), nullptr);
  return path;
}

std::string PutFile(const std::string& path, std::string_view contents) {
  fs::create_directories(fs::path(path).parent_path());
  fs::remove(path);  // Overwriting makes some file systems flush.
  EXPECT_TRUE((std::ofstream(path, std::ios::binary) << contents).good());
  return path;
}

std::string PublishedModelsFolder() {
  // Among the test's runfiles, this is a link into the checkout.
  const fs::path here =
      fs::canonical("framework/testing/test_files.h").parent_path();
  const fs::path models = (here / "../../../shared/models").lexically_normal();
  return fs::is_directory(models) ? models.string() : "";
}

void ExpectDamageIsSurvived(
    const std::string& bytes, int rounds,
    absl::FunctionRef<absl::Status(const std::string&)> parse) {
  ASSERT_TRUE(parse(bytes).ok());
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < rounds; ++round) {
    std::string damaged = bytes;
    Damage(damaged, [&](size_t count) { return random() % count; });
    const absl::Status status = parse(damaged);
    if (status.ok()) continue;
    ++refused;
    EXPECT_TRUE(absl::IsInvalidArgument(status) || absl::IsNotFound(status) ||
                absl::IsUnimplemented(status))
        << "round " << round << ": " << status;
  }
  EXPECT_GT(refused, rounds / 10);
}

}  // namespace regatta
