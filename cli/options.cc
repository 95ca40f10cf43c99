#include "cli/options.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "framework/base/status_macros.h"
#include "framework/base/suggest.h"

namespace regatta::cli {
namespace {

// What other commands and tools call an option, and then the option.
constexpr std::pair<std::string_view, std::string_view> kOtherNames[] = {
    {"batch_size", "batch"}, {"data", "inputs"}, {"devices", "mesh"},
    {"epochs", "steps"},     {"inputs", "data"}, {"learning_rate", "lr"},
    {"out", "outputs"},      {"output", "out"},  {"ranks", "mesh"},
};

absl::Status CheckIsKnown(std::string_view name,
                          absl::Span<const Option> table) {
  if (std::ranges::count(table, name, &Option::name) > 0) {
    return absl::OkStatus();
  }
  std::vector<std::string_view> names;
  for (const Option& option : table) names.push_back(option.name);
  const std::string_view meant = OptionAlsoCalled(name, table);
  return absl::InvalidArgumentError(
      absl::StrCat("unknown option '", name, "'",
                   DidYouMean(meant.empty() ? name : meant, names),
                   "; the options are ", absl::StrJoin(names, ", ")));
}

// A shell leaves the tilde of --checkpoint=~/run as it is.
Argument WithHome(Argument argument) {
  const char* home = std::getenv("HOME");
  if (home != nullptr && argument.text.starts_with("~/")) {
    argument.text.replace(0, 1, home);
  }
  return argument;
}

}  // namespace

absl::StatusOr<Options> ReadOptions(Caller caller,
                                    absl::Span<const Argument> arguments) {
  Options options;
  const std::vector<Option> table = OptionTable(caller, options);
  for (const Argument& argument : arguments) {
    REGATTA_RETURN_IF_ERROR(CheckIsKnown(argument.name, table));
    options.given.insert(argument.name);
  }
  // In the table's order, in which an option may set the defaults of later
  // ones.
  for (const Option& option : table) {
    const auto given =
        std::ranges::find(arguments, option.name, &Argument::name);
    if (given == arguments.end()) continue;
    REGATTA_RETURN_IF_ERROR(option.parser.parse(WithHome(*given)));
  }
  return options;
}

std::string_view OptionAlsoCalled(std::string_view name,
                                  absl::Span<const Option> table) {
  for (const auto& [other, ours] : kOtherNames) {
    if (other == name && std::ranges::count(table, ours, &Option::name) > 0) {
      return ours;
    }
  }
  return "";
}

}  // namespace regatta::cli
