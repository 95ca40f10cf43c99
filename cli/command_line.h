#ifndef REGATTA_CLI_COMMAND_LINE_H_
#define REGATTA_CLI_COMMAND_LINE_H_

#include <string_view>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "cli/command.h"

namespace regatta::cli {

// It must agree with pyproject.toml.
inline constexpr std::string_view kVersion = "0.1.0";

// Runs the command that `arguments` name, with their flags, or prints help.
// They lack the program's name.
absl::Status RunCommandLine(absl::Span<const Command> commands,
                            absl::Span<const std::string_view> arguments);

// 0, 1 for a failed run or check, or 2 for bad input or usage.
int ExitStatusOf(const absl::Status& status);

}  // namespace regatta::cli

#endif  // REGATTA_CLI_COMMAND_LINE_H_
