#ifndef REGATTA_CLI_RULE_COMMAND_H_
#define REGATTA_CLI_RULE_COMMAND_H_

#include "cli/command.h"

namespace regatta::cli {

Command RuleCommand();

}  // namespace regatta::cli

#endif  // REGATTA_CLI_RULE_COMMAND_H_
