#ifndef REGATTA_RUNTIME_SESSION_STEP_LOG_H_
#define REGATTA_RUNTIME_SESSION_STEP_LOG_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace regatta {

struct StepReport;

// A file with a line of JSON for each step. Every line names its run, so that a
// run which resumes can tell its own file from any other.
class StepLog {
 public:
  // For a run that has done `steps`, and has locked its folder of `checkpoints`
  // unless that is empty. It drops that run's lines for later steps, which will
  // be taken again, and refuses a file that holds anything else.
  static absl::StatusOr<std::unique_ptr<StepLog>> Open(
      const std::string& path, const std::string& checkpoints, int64_t steps);

  StepLog(const StepLog&) = delete;
  StepLog& operator=(const StepLog&) = delete;
  ~StepLog();

  // Call it before the step's checkpoint is saved. A step is written only once.
  absl::Status Add(const StepReport& step);

 private:
  StepLog(std::string path, int file, int64_t steps)
      : path_(std::move(path)), file_(file), steps_(steps) {}

  absl::Status DropLaterSteps();

  std::string path_;
  int file_;
  int64_t steps_;
  std::string line_start_;  // All that comes before a step's number.
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_STEP_LOG_H_
