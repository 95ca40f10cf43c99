#ifndef REGATTA_CLI_TRAIN_FLAGS_H_
#define REGATTA_CLI_TRAIN_FLAGS_H_

// The flags that `regatta train` and Python's `train` share.

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gflags/gflags.h"
#include "runtime/session/trainer.h"

DECLARE_int64(steps);

namespace regatta::cli {

// Their names, with those of the step's.
std::vector<std::string_view> TrainerFlags();

absl::StatusOr<TrainerOptions> TrainerOptionsFromFlags(const Model& model);

}  // namespace regatta::cli

#endif  // REGATTA_CLI_TRAIN_FLAGS_H_
