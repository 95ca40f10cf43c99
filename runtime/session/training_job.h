#ifndef REGATTA_RUNTIME_SESSION_TRAINING_JOB_H_
#define REGATTA_RUNTIME_SESSION_TRAINING_JOB_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "ops/import/import.h"
#include "ops/optimizer/optimizer.h"
#include "runtime/device/open_device.h"
#include "runtime/session/plan_step.h"

namespace regatta {
namespace training {
class Job;
}

// All that a rank needs to start training. Paths are absolute.
struct TrainingJob {
  std::string model_path;
  std::string model_fingerprint;
  ops::InputShapes shapes;
  StepOptions step;  // From FixPlan.
  ops::OptimizerOptions optimizer;
  DeviceOptions device;    // But for its threads, which each rank is told.
  bool profile = false;    // On the CPU only.
  std::string checkpoint;  // To start from, unless it is empty.
  std::optional<double> check_tolerance;
};

enum class StepMode : uint8_t {
  kWhole,
  kBackward,  // Without the update.
  kChecked,   // Only in a job with a tolerance, before any kWhole.
};

void EncodeJob(const TrainingJob& job, training::Job& sent);
absl::StatusOr<TrainingJob> DecodeJob(const training::Job& sent);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_TRAINING_JOB_H_
