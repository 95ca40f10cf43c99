// A Session on ranks of its own, which this program also serves.

#include "runtime/session/session.h"

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/models/decoder.h"
#include "runtime/ranks/worker.h"
#include "runtime/session/rank_server.h"

namespace regatta {
namespace {

std::vector<Tensor> Batch(int64_t rows) {
  const Tensor tokens = Tensor::Full({DataType::kInt64, {rows, 4}}, 3);
  return {tokens, tokens};
}

TEST(SessionTest, GoesOnAfterOneRankFailedToLoadNewSizes) {
  const std::string prefix = testing::TempDir() + "/any_batch";
  ASSERT_OK(models::WriteDecoder({.layers = 1,
                                  .hidden = 8,
                                  .heads = 2,
                                  .vocabulary = 5,
                                  .sequence = 4,
                                  .batch = -1},
                                 prefix, true)
                .status());
  const std::string dumps = testing::TempDir() + "/dumps";
  Session session(LoadedModel::Open(prefix).value(),
                  {.mesh = *ProcessMesh::Parse("2"),
                   .timeout_seconds = 20,
                   .dump_dir = dumps});
  ASSERT_OK(session.Run(Batch(2)).status());

  const std::string blocked = dumps + "/rank1-00-partition.txt";
  ASSERT_TRUE(std::filesystem::remove(blocked));
  std::filesystem::create_directory(blocked);
  EXPECT_TRUE(FailsWith(session.Run(Batch(4)), "rank 1: "));
  std::filesystem::remove(blocked);

  ASSERT_OK_AND_ASSIGN(const RunResult result, session.Run(Batch(4)));
  ASSERT_OK_AND_ASSIGN(const CheckResult check,
                       session.Check(Batch(4), result, 1e-5));
  EXPECT_EQ(check.failure, "");
  EXPECT_TRUE(
      FailsWith(session.Check(Batch(4), {}, 1e-5), "needs the outputs"));
}

}  // namespace
}  // namespace regatta

int main(int argc, char** argv) {
  if (regatta::IsWorker()) {
    return regatta::WorkerMain(argc, argv, regatta::NewRankServer());
  }
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
