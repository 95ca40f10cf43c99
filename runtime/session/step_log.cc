#include "runtime/session/step_log.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "framework/io/file_parts.h"
#include "nlohmann/json.hpp"
#include "runtime/session/trainer.h"

namespace regatta {
namespace {

// The folder keeps it, since a run may be killed before its first checkpoint.
absl::StatusOr<std::string> NameOfRun(const std::string& checkpoints) {
  constexpr int64_t kMaxBytes = 1024;
  std::random_device random;
  std::string name = absl::StrFormat("%08x%08x", random(), random());
  if (checkpoints.empty()) return name;
  const std::string path = checkpoints + "/run-name";
  absl::StatusOr<std::string> kept = ReadFile(path, kMaxBytes);
  if (!absl::IsNotFound(kept.status())) return kept;
  REGATTA_RETURN_IF_ERROR(WriteFile(path, name));
  return name;
}

std::string ToJsonText(const nlohmann::ordered_json& value) {
  return value.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

}  // namespace

absl::StatusOr<std::unique_ptr<StepLog>> StepLog::Open(
    const std::string& path, const std::string& checkpoints, int64_t steps) {
  const int file =
      open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (file < 0) return Annotate(FileError(path, errno), "--log");
  std::unique_ptr<StepLog> log(new StepLog(path, file, steps));
  REGATTA_ASSIGN_OR_RETURN(const std::string run, NameOfRun(checkpoints));
  log->line_start_ = absl::StrCat(R"({"run":)", ToJsonText(run), R"(,"step":)");
  REGATTA_RETURN_IF_ERROR(Annotate(log->DropLaterSteps(), "--log"));
  return log;
}

StepLog::~StepLog() {
  flock(file_, LOCK_UN);  // A forked child may have the file open too.
  close(file_);
}

absl::Status StepLog::DropLaterSteps() {
  struct stat info{};
  if (fstat(file_, &info) != 0) return FileError(path_, errno);
  if (!S_ISREG(info.st_mode)) return absl::OkStatus();  // Such as a pipe.
  if (flock(file_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return absl::InvalidArgumentError(
        absl::StrCat(path_, ": another run is writing to it"));
  }
  REGATTA_ASSIGN_OR_RETURN(const auto mapped, MappedFile::Open(path_));
  const std::string_view text = mapped->bytes();
  size_t end = 0;
  size_t kept = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    end += line.size() + 1;
    // A kill or a full disk may have cut the last line short.
    const bool is_whole = end <= text.size();
    if (line.empty() || (!is_whole && line_start_.starts_with(line))) continue;
    int64_t step = 0;
    if (!line.starts_with(line_start_) ||
        !absl::SimpleAtoi(
            line.substr(line_start_.size(), line.find(',', line_start_.size()) -
                                                line_start_.size()),
            &step)) {
      return absl::InvalidArgumentError(absl::StrCat(
          path_,
          " exists, and is not the log of a run that this one resumes; remove "
          "it, or name another file"));
    }
    if (is_whole && step <= steps_) kept = end;
  }
  if (ftruncate(file_, static_cast<off_t>(kept)) != 0) {
    return FileError(path_, errno);
  }
  return absl::OkStatus();
}

absl::Status StepLog::Add(const StepReport& step) {
  if (step.steps <= steps_) return absl::OkStatus();
  steps_ = step.steps;
  nlohmann::ordered_json fields = {{"loss", step.loss},
                                   {"learning_rate", step.rate},
                                   {"gradient_norm", step.gradient_norm},
                                   {"seconds", step.seconds},
                                   {"samples", step.samples}};
  if (step.tokens > 0) fields["tokens"] = step.tokens;
  if (step.eval_loss) fields["eval_loss"] = *step.eval_loss;
  const std::string line = absl::StrCat(line_start_, step.steps, ",",
                                        ToJsonText(fields).substr(1), "\n");
  return Annotate(WriteAll(file_, line, path_), "--log");
}

}  // namespace regatta
