// A sample of sharded_test.cc's trials, on real processes over MPI.

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/defs/registry.h"
#include "runtime/ranks/worker.h"
#include "runtime/ranks/worker_pool.h"
#include "tests/property/op_trial.h"
#include "tests/property/program_trial.h"
#include "tests/property/trial.h"

namespace regatta {
namespace {

constexpr int kPrograms = 60;

// The request is a mesh, and the response the number of trials that passed.
absl::StatusOr<std::string> RunSample(const WorkerContext& context,
                                      std::string_view request) {
  REGATTA_ASSIGN_OR_RETURN(const auto mesh, ProcessMesh::Parse(request));
  int passed = 0;
  const auto run = [&](const absl::StatusOr<Trial>& trial) {
    ++passed;
    return trial.ok() ? RunTrial(*trial, context.communicator) : trial.status();
  };
  for (const ops::OpDef* def : ops::AllOps()) {
    REGATTA_RETURN_IF_ERROR(run(OpTrial(*def, mesh, passed)));
  }
  for (int seed = 0; seed < kPrograms; ++seed) {
    REGATTA_RETURN_IF_ERROR(run(ProgramTrial(mesh, seed)));
  }
  return absl::StrCat(passed);
}

TEST(MpiSampleTest, ShardedEqualsSerial) {
  for (const auto& [mesh, ranks] : {std::pair("3", 3), std::pair("2x2", 4)}) {
    ASSERT_OK_AND_ASSIGN(
        const auto pool,
        WorkerPool::Start({.ranks = ranks, .handler = RunSample}));
    ASSERT_OK_AND_ASSIGN(const std::string passed, pool->Call(mesh));
    EXPECT_EQ(passed, absl::StrCat(ops::AllOps().size() + kPrograms));
  }
}

}  // namespace
}  // namespace regatta

int main(int argc, char** argv) {
  if (regatta::IsWorker()) {
    return regatta::WorkerMain(argc, argv, regatta::RunSample);
  }
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
