#ifndef REGATTA_CLI_CHECK_FLAGS_H_
#define REGATTA_CLI_CHECK_FLAGS_H_

// The flags by which `run` and `train` compare with an unsplit run.

#include "absl/status/statusor.h"
#include "framework/base/data_type.h"
#include "framework/io/model.h"
#include "gflags/gflags.h"

DECLARE_bool(check);

namespace regatta::cli {

// The default allows for the coarsest floats that the run computes with.
absl::StatusOr<double> ToleranceFromFlag(DataType precision,
                                         const Model& model);

}  // namespace regatta::cli

#endif  // REGATTA_CLI_CHECK_FLAGS_H_
