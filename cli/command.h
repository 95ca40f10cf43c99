#ifndef REGATTA_CLI_COMMAND_H_
#define REGATTA_CLI_COMMAND_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "cli/options.h"

namespace regatta::cli {

// One sub-command of `regatta`.
struct Command {
  std::string_view name;
  std::string_view operand;  // Such as "MODEL". Empty if it takes none.
  std::string_view summary;
  std::string_view example;  // What follows "regatta NAME ".

  Caller caller;  // Which options it takes.

  // InvalidArgument, NotFound and Unimplemented end in exit status 2, and other
  // errors in 1.
  absl::Status (*run)(const std::string& operand, Options& options) = nullptr;
};

}  // namespace regatta::cli

#endif  // REGATTA_CLI_COMMAND_H_
