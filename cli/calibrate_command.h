#ifndef REGATTA_CLI_CALIBRATE_COMMAND_H_
#define REGATTA_CLI_CALIBRATE_COMMAND_H_

#include "cli/command.h"
#include "runtime/ranks/worker.h"

namespace regatta::cli {

Command CalibrateCommand();

// Serves the calls that the command makes, and leaves all others to `next`.
WorkerHandler WithCalibration(WorkerHandler next);

}  // namespace regatta::cli

#endif  // REGATTA_CLI_CALIBRATE_COMMAND_H_
