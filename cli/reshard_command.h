#ifndef REGATTA_CLI_RESHARD_COMMAND_H_
#define REGATTA_CLI_RESHARD_COMMAND_H_

#include "cli/command.h"

namespace regatta::cli {

Command ReshardCommand();

}  // namespace regatta::cli

#endif  // REGATTA_CLI_RESHARD_COMMAND_H_
