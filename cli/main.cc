#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "cli/command.h"
#include "cli/command_line.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "runtime/ranks/rank_server.h"
#include "runtime/ranks/worker.h"
#include "runtime/ranks/worker_pool.h"

namespace regatta::cli {
namespace {

absl::Status Main(const std::vector<std::string_view>& arguments) {
  // `bazel run` starts programs elsewhere, and says where the user was.
  const char* folder = std::getenv("BUILD_WORKING_DIRECTORY");
  if (folder != nullptr && chdir(folder) != 0) {
    return absl::ErrnoToStatus(errno, folder);
  }
  const Command commands[] = {
      InspectCommand(),  PlanCommand(), RunCommand(),     TrainCommand(),
      GenerateCommand(), RuleCommand(), ReshardCommand(), CalibrateCommand(),
  };
  return RunCommandLine(commands, arguments);
}

// A command saves its work before a failure to print has its effect.
absl::Status RunAndCheckOutput(const std::vector<std::string_view>& arguments) {
  const sighandler_t on_closed_pipe = std::signal(SIGPIPE, SIG_IGN);
  // A limit on the size of files then gives an error, as a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
  absl::Status status = Main(arguments);
  if (!status.ok() || OutputError() == 0) return status;
  if (OutputError() == EPIPE) {
    std::signal(SIGPIPE, on_closed_pipe);
    std::raise(SIGPIPE);
  }
  return absl::DataLossError(std::string("cannot write standard output: ") +
                             std::strerror(OutputError()));
}

}  // namespace
}  // namespace regatta::cli

int main(int argc, char** argv) {
  std::set_new_handler([] {
    std::fputs("regatta: out of memory\n", stderr);
    std::_Exit(1);
  });
  if (regatta::IsWorker()) {
    return regatta::WorkerMain(
        argc, argv, regatta::cli::WithCalibration(regatta::NewRankServer()));
  }
  regatta::ExitOnInterrupt("regatta");
  const absl::Status status =
      regatta::cli::RunAndCheckOutput({argv + 1, argv + argc});
  if (!status.ok()) {
    regatta::LetRankZeroReportFirst();
    regatta::cli::PrintProblem(status.message());
  }
  return regatta::cli::ExitStatusOf(status);
}
