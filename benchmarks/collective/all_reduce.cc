// Times our all-reduce beside MPI_Allreduce, in turns on the same ranks:
//
//   tools/bazel run //benchmarks/collective:all_reduce -- [RANKS]

#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "framework/base/data_type.h"
#include "framework/base/status_macros.h"
#include "ops/collective/communicator.h"
#include "runtime/ranks/worker.h"
#include "runtime/ranks/worker_pool.h"

namespace regatta {
namespace {

constexpr int kRepeats = 101;

double MedianMicroseconds(std::vector<double>& seconds) {
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2] * 1e6;
}

absl::StatusOr<std::string> Measure(const WorkerContext& context,
                                    std::string_view /*request*/) {
  Communicator& world = context.communicator;
  std::string report = absl::StrFormat("%10s %10s %10s %6s\n", "bytes",
                                       "ours, us", "MPI, us", "ratio");
  for (const int bytes : {1 << 10, 64 << 10, 3 << 20, 16 << 20}) {
    const int count = bytes / 4;
    const std::vector<float> in(count, 1);
    std::vector<float> out(count);
    std::vector<double> ours;
    std::vector<double> theirs;
    for (int repeat = 0; repeat < kRepeats; ++repeat) {
      REGATTA_RETURN_IF_ERROR(world.Barrier().Wait());
      double start = MPI_Wtime();
      REGATTA_RETURN_IF_ERROR(world
                                  .AllReduce(in.data(), out.data(), count,
                                             DataType::kFloat32,
                                             Reduction::kSum)
                                  .Wait());
      ours.push_back(MPI_Wtime() - start);
      REGATTA_RETURN_IF_ERROR(world.Barrier().Wait());
      start = MPI_Wtime();
      MPI_Allreduce(in.data(), out.data(), count, MPI_FLOAT, MPI_SUM,
                    MPI_COMM_WORLD);
      theirs.push_back(MPI_Wtime() - start);
    }
    const double our_time = MedianMicroseconds(ours);
    const double their_time = MedianMicroseconds(theirs);
    absl::StrAppendFormat(&report, "%10d %10.1f %10.1f %6.2f\n", bytes,
                          our_time, their_time, our_time / their_time);
  }
  return report;
}

absl::StatusOr<std::string> Run(int ranks) {
  REGATTA_ASSIGN_OR_RETURN(
      const std::unique_ptr<WorkerPool> pool,
      WorkerPool::Start({.ranks = std::max(ranks, 2), .handler = Measure}));
  return pool->Call("");
}

}  // namespace
}  // namespace regatta

int main(int argc, char** argv) {
  if (regatta::IsWorker()) {
    return regatta::WorkerMain(argc, argv, regatta::Measure);
  }
  const auto report =
      regatta::Run(argc > 1 ? std::strtol(argv[1], nullptr, 10) : 2);
  std::fputs(report.value_or(report.status().ToString() + "\n").c_str(),
             stdout);
  return report.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
