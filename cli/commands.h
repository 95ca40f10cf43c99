#ifndef REGATTA_CLI_COMMANDS_H_
#define REGATTA_CLI_COMMANDS_H_

#include "cli/command.h"
#include "runtime/ranks/worker.h"

// The sub-commands. Each is in its NAME_command.cc.

namespace regatta::cli {

Command InspectCommand();
Command PlanCommand();
Command RunCommand();
Command TrainCommand();
Command GenerateCommand();
Command RuleCommand();
Command ReshardCommand();
Command CalibrateCommand();

// Serves the calls that the command makes, and leaves all others to `next`.
WorkerHandler WithCalibration(WorkerHandler next);

}  // namespace regatta::cli

#endif  // REGATTA_CLI_COMMANDS_H_
