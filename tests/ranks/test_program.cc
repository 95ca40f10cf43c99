// A small program on a WorkerPool, for tests of launch and failure:
//
//   test_program RANKS THREADS TIMEOUT REQUEST...
//
// It prints each request's response or error. A request is commands joined by
// "+". Each is NAME, then "=NUMBER" if it takes one, then "@RANK" unless every
// rank does it.

#include <signal.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "framework/base/data_type.h"
#include "framework/base/status_macros.h"
#include "ops/collective/communicator.h"
#include "ops/collective/testing/checks.h"
#include "runtime/ranks/affinity.h"
#include "runtime/ranks/worker.h"
#include "runtime/ranks/worker_pool.h"

namespace regatta {
namespace {

using Response = absl::StatusOr<std::string>;

// "THREADS:CPUS" for each rank, as a thread that the rank starts sees them.
Response DescribePlacement(const WorkerContext& context) {
  std::string own;
  std::thread([&] {
    own = absl::StrCat(context.threads, ":", absl::StrJoin(BoundCpus(), ","));
  }).join();
  Communicator& world = context.communicator;
  std::vector<std::string> all;
  for (int rank = 0; rank < world.size(); ++rank) {
    std::string& text = all.emplace_back(own);
    text.resize(size_t{5} * kMostCpus);
    REGATTA_RETURN_IF_ERROR(
        world.Broadcast(text.data(), std::ssize(text), rank).Wait());
    text.resize(text.find('\0'));
  }
  return absl::StrJoin(all, " ");
}

// Sums `count` bytes in place. The period of their values divides no power
// of 2.
absl::Status SumBytes(Communicator& world, int64_t count) {
  std::vector<uint8_t> data(count);
  for (int64_t i = 0; i < count; ++i) data[i] = i % 61 + world.rank();
  REGATTA_RETURN_IF_ERROR(world
                              .AllReduce(data.data(), data.data(), count,
                                         DataType::kUInt8, Reduction::kSum)
                              .Wait());
  const int64_t ranks = world.size();
  for (int64_t i = 0; i < count; ++i) {
    if (data[i] !=
        static_cast<uint8_t>(i % 61 * ranks + ranks * (ranks - 1) / 2)) {
      return absl::DataLossError(absl::StrCat("wrong sum at ", i));
    }
  }
  return absl::OkStatus();
}

// Rank 1 fails while large messages are on their way to and from it.
absl::Status FailMidway(Communicator& world) {
  std::vector<float> data(3'000'000);
  Pending pending = world.AllReduce(data.data(), data.data(), std::ssize(data),
                                    DataType::kFloat32, Reduction::kSum);
  world.Advance();
  if (world.rank() == 1) return absl::OutOfRangeError("midway");
  return pending.Wait();
}

// Each rank waits only for the next, and the last one hangs.
absl::Status HangInChain(Communicator& world) {
  if (world.rank() == world.size() - 1) pause();
  char byte = 0;
  return world.Receive(&byte, 1, world.rank() + 1).Wait();
}

absl::Status Spin(Communicator& world) {
  REGATTA_RETURN_IF_ERROR(world.Barrier().Wait());
  if (world.rank() == 0) std::fputs("spinning\n", stderr);
  while (true) {
    REGATTA_RETURN_IF_ERROR(SumBytes(world, 100'000));
    usleep(10'000);
  }
}

absl::Status Do(Communicator& world, std::string_view command, int64_t number) {
  char byte = 0;
  if (command == "check") return CheckEveryOperation(world, number);
  if (command == "sum") return SumBytes(world, number);
  if (command == "midway") return FailMidway(world);
  if (command == "chain") return HangInChain(world);
  if (command == "spin") return Spin(world);
  if (command == "unequal") return SumBytes(world, 1 + world.rank());
  if (command == "send") return world.Send(&byte, 1, 0).Wait();
  if (command == "receive") return world.Receive(&byte, 1, 0).Wait();
  if (command == "fail") return absl::NotFoundError("no such thing");
  if (command == "signal") raise(static_cast<int>(number));
  if (command == "exit") _exit(static_cast<int>(number));
  if (command == "sleep") sleep(number);
  return absl::OkStatus();
}

Response Handle(const WorkerContext& context, std::string_view request) {
  static int calls = 0;
  ++calls;
  Communicator& world = context.communicator;
  if (request == "calls") return absl::StrCat(calls);
  if (request == "placement") return DescribePlacement(context);
  if (absl::StartsWith(request, "echo")) {
    REGATTA_RETURN_IF_ERROR(RequireSameOnAllRanks(
        world, "request", request.substr(request.size() / 1000 * 999)));
    return std::string(request);
  }
  for (const std::string_view part : absl::StrSplit(request, '+')) {
    const std::pair<std::string, std::string> who = absl::StrSplit(part, '@');
    const std::pair<std::string, std::string> what =
        absl::StrSplit(who.first, '=');
    if (who.second.empty() || std::stoi(who.second) == world.rank()) {
      REGATTA_RETURN_IF_ERROR(
          Do(world, what.first,
             what.second.empty() ? 0 : std::stoll(what.second)));
    }
  }
  return "ok";
}

// "echo=N" and "idle=N" are the caller's own commands.
Response Call(WorkerPool& pool, const std::string& request) {
  if (absl::StartsWith(request, "idle=")) {
    std::fputs("idle\n", stderr);
    sleep(std::stoi(request.substr(5)));
    return "ok";
  }
  if (!absl::StartsWith(request, "echo=")) return pool.Call(request);
  std::string bytes(std::stoll(request.substr(5)), '\0');
  for (size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = static_cast<char>(i % 251);
  bytes.replace(0, 4, "echo");
  REGATTA_ASSIGN_OR_RETURN(const std::string response, pool.Call(bytes));
  return response == bytes ? "ok" : "differs";
}

int Main(const std::vector<std::string>& arguments) {
  ExitOnInterrupt("test_program");
  const char* model = std::getenv("TEST_MODEL");
  const absl::StatusOr<std::unique_ptr<WorkerPool>> pool = WorkerPool::Start(
      {.ranks = std::stoi(arguments.at(1)),
       .threads = std::stoi(arguments.at(2)),
       .timeout_seconds = std::stod(arguments.at(3)),
       .handler = Handle,
       .must_agree = {{"model", model == nullptr ? "" : model}}});
  if (!pool.ok()) {
    LetRankZeroReportFirst();
    std::printf("%s\n", pool.status().ToString().c_str());
    return 2;
  }
  for (size_t i = 4; i < arguments.size(); ++i) {
    const Response response = Call(**pool, arguments[i]);
    std::printf("%s\n",
                response.value_or(response.status().ToString()).c_str());
    std::fflush(stdout);
  }
  return 0;
}

}  // namespace
}  // namespace regatta

int main(int argc, char** argv) {
  if (regatta::IsWorker()) {
    return regatta::WorkerMain(argc, argv, regatta::Handle);
  }
  return regatta::Main({argv, argv + argc});
}
