#ifndef REGATTA_CLI_INSPECT_COMMAND_H_
#define REGATTA_CLI_INSPECT_COMMAND_H_

#include "cli/command.h"

namespace regatta::cli {

Command InspectCommand();

}  // namespace regatta::cli

#endif  // REGATTA_CLI_INSPECT_COMMAND_H_
