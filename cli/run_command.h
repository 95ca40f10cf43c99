#ifndef REGATTA_CLI_RUN_COMMAND_H_
#define REGATTA_CLI_RUN_COMMAND_H_

#include "cli/command.h"

namespace regatta::cli {

Command RunCommand();

}  // namespace regatta::cli

#endif  // REGATTA_CLI_RUN_COMMAND_H_
