#ifndef REGATTA_CLI_TRAIN_REPORT_H_
#define REGATTA_CLI_TRAIN_REPORT_H_

#include <chrono>
#include <cstdint>
#include <vector>

#include "runtime/session/trainer.h"

namespace regatta::cli {

void PrintMemory(const std::vector<RankMemory>& memory);

// What `regatta train` prints before, during and after the steps.
class TrainReport {
 public:
  // Says what is to be trained, and how. `trainer` outlives this.
  TrainReport(const Trainer& trainer, int64_t total_steps);

  // Prints a line of progress, at most about once a second.
  void Add(const StepReport& step);

  void Finish(const std::vector<RankMemory>& memory);

 private:
  using Clock = std::chrono::steady_clock;

  void PrintProgress();

  const Trainer& trainer_;
  const int64_t first_step_;
  const int64_t total_steps_;

  std::vector<StepReport> steps_;
  size_t printed_ = 0;
  Clock::time_point first_end_;
  Clock::time_point last_print_;
};

}  // namespace regatta::cli

#endif  // REGATTA_CLI_TRAIN_REPORT_H_
