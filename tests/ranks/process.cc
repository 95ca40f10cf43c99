#include "tests/ranks/process.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "framework/io/file.h"
#include "runtime/ranks/posix.h"
#include "third_party/openmpi/installation.h"

namespace regatta {
namespace {

constexpr const char* kMarkVariable = "REGATTA_TEST_MARK";

bool Await(double seconds, absl::FunctionRef<bool()> condition) {
  const absl::Time deadline = absl::Now() + absl::Seconds(seconds);
  while (!condition()) {
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(20));
  }
  return true;
}

std::string NewMark() {
  return absl::StrCat(getpid(), "-", absl::GetCurrentTimeNanos());
}

}  // namespace

Command operator+(Command first, const Command& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Command Mpirun() {
  return {FindMpirun().value(),
          "--allow-run-as-root",
          "--oversubscribe",
          "--mca",
          "pml",
          "ob1",
          "--mca",
          "btl",
          "self,sm"};
}

Process::Process(const Command& command)
    : mark_(NewMark()),
      out_(MakeMemoryFile("").value()),
      err_(MakeMemoryFile("").value()),
      pid_(fork()) {
  if (pid_ != 0) return;
  setpgid(0, 0);
  dup2(out_.get(), STDOUT_FILENO);
  dup2(err_.get(), STDERR_FILENO);
  setenv(kMarkVariable, mark_.c_str(), 1);
  std::vector<char*> arguments;
  for (const std::string& argument : command) {
    arguments.push_back(const_cast<char*>(argument.c_str()));
  }
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  _exit(127);
}

Process::~Process() {
  // Asking first lets them remove their files.
  if (!ended_) kill(pid_, SIGTERM);
  if (!AwaitNothingLeft(5)) {
    for (const pid_t pid : Running()) kill(pid, SIGKILL);
  }
  if (!ended_) waitpid(pid_, nullptr, 0);
}

std::string Process::out() const {
  return std::string(Mapping::Of(out_).value().bytes());
}

std::string Process::err() const {
  return std::string(Mapping::Of(err_).value().bytes());
}

bool Process::AwaitErr(std::string_view text, double seconds) const {
  return Await(seconds, [&] { return absl::StrContains(err(), text); });
}

int Process::Wait(double seconds) {
  int status = 0;
  ended_ =
      Await(seconds, [&] { return waitpid(pid_, &status, WNOHANG) == pid_; });
  if (!ended_) return -1;
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

bool Process::AwaitNothingLeft(double seconds) const {
  return Await(seconds, [&] { return Running().empty(); });
}

std::vector<pid_t> Process::Running() const {
  std::vector<pid_t> running;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    pid_t pid = 0;
    if (absl::SimpleAtoi(entry.path().filename().string(), &pid) &&
        EnvironmentOf(pid, kMarkVariable) == mark_) {
      running.push_back(pid);
    }
  }
  return running;
}

pid_t Process::FindRank(int rank) const {
  for (const pid_t pid : Running()) {
    if (EnvironmentOf(pid, "OMPI_COMM_WORLD_RANK") == absl::StrCat(rank)) {
      return pid;
    }
  }
  return -1;
}

pid_t Process::AwaitRank(int rank) const {
  // Starting takes far less processor time than this many ticks of 10 ms.
  constexpr int kBusyTicks = 100;
  constexpr int kUserTimeField = 11;
  pid_t pid = -1;
  const bool working = Await(60, [&] {
    if (pid < 0) pid = FindRank(rank);
    const std::string stat = ReadProcFile(pid, "stat");
    if (stat.empty()) return false;
    const std::vector<std::string> fields =
        absl::StrSplit(stat.substr(stat.rfind(')') + 2), ' ');
    return std::stoi(fields[kUserTimeField]) > kBusyTicks;
  });
  return working ? pid : -1;
}

std::string EnvironmentOf(pid_t pid, std::string_view name) {
  const std::string prefix = absl::StrCat(name, "=");
  for (const std::string_view variable :
       absl::StrSplit(ReadProcFile(pid, "environ"), '\0')) {
    if (absl::StartsWith(variable, prefix)) {
      return std::string(variable.substr(prefix.size()));
    }
  }
  return "";
}

std::string ReadProcFile(pid_t pid, std::string_view name) {
  return ReadFile(absl::StrCat("/proc/", pid, "/", name)).value_or("");
}

int CountOf(std::string_view part, std::string_view text) {
  const std::vector<std::string_view> pieces = absl::StrSplit(text, part);
  return static_cast<int>(pieces.size()) - 1;
}

}  // namespace regatta
