#include "cli/command_line.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "cli/output.h"
#include "framework/base/status_macros.h"
#include "framework/base/suggest.h"
#include "gflags/gflags.h"

// gflags' own parser knows no sub-commands, and exits with status 1.

namespace regatta::cli {
namespace {

using Arguments = absl::Span<const std::string_view>;

bool AsksForHelp(std::string_view argument) {
  return argument == "--help" || argument == "-h";
}

std::string Spelling(std::string_view flag) {
  return absl::StrCat("--", absl::StrReplaceAll(flag, {{"_", "-"}}));
}

std::string Overview(absl::Span<const Command> commands) {
  Table rows;
  for (const Command& command : commands) {
    rows.push_back({absl::StrCat(command.name, " ", command.operand),
                    std::string(command.summary)});
  }
  return absl::StrCat("Usage: regatta COMMAND [FLAGS]\n\n", FormatTable(rows),
                      "\n'regatta COMMAND --help' lists a command's flags.\n");
}

std::string Help(const Command& command) {
  Table rows;
  std::vector<std::string_view> flags = command.flags;
  flags.emplace_back("json");
  for (std::string_view flag : flags) {
    const auto info =
        gflags::GetCommandLineFlagInfoOrDie(std::string(flag).c_str());
    const bool is_on = info.type == "bool" && info.default_value == "true";
    rows.push_back(
        {Spelling(absl::StrCat(is_on ? "[no]" : "", flag)), info.description});
  }
  return absl::StrCat("Usage: regatta ", command.name, " ", command.operand,
                      command.operand.empty() ? "" : " ", "[FLAGS]\n\n",
                      command.summary, ". For example:\n\n  regatta ",
                      command.name, " ", command.example, "\n\n",
                      FormatTable(rows));
}

std::optional<gflags::CommandLineFlagInfo> FindFlag(const Command& command,
                                                    std::string_view name) {
  if (name != "json" && std::ranges::count(command.flags, name) == 0) {
    return std::nullopt;
  }
  return gflags::GetCommandLineFlagInfoOrDie(std::string(name).c_str());
}

// What other commands and tools call a flag, and then the flag.
constexpr std::pair<std::string_view, std::string_view> kOtherNames[] = {
    {"batch_size", "batch"}, {"data", "inputs"}, {"devices", "mesh"},
    {"epochs", "steps"},     {"inputs", "data"}, {"learning_rate", "lr"},
    {"out", "outputs"},      {"output", "out"},  {"ranks", "mesh"},
};

// Empty if none of `flags` goes by that name elsewhere.
std::string_view FlagAlsoCalled(std::string_view name,
                                absl::Span<const std::string_view> flags) {
  for (const auto& [other, flag] : kOtherNames) {
    if (other == name && std::ranges::count(flags, flag) > 0) return flag;
  }
  return "";
}

absl::Status UnknownFlagError(const Command& command, std::string_view typed,
                              std::string_view name) {
  std::vector<std::string> spellings = {"json", "help"};
  for (const std::string_view flag : command.flags) {
    spellings.push_back(Spelling(flag).substr(2));
    if (FindFlag(command, flag)->type == "bool") {
      spellings.push_back("no" + spellings.back());
    }
  }
  std::string_view nearest = FlagAlsoCalled(name, command.flags);
  if (nearest.empty()) {
    nearest = NearestName(absl::StripPrefix(absl::StripPrefix(typed, "-"), "-"),
                          {spellings.begin(), spellings.end()});
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "unknown flag ", typed,
      nearest.empty() ? "" : absl::StrCat(" (did you mean --", nearest, "?)"),
      "; 'regatta ", command.name, " --help' lists the flags"));
}

// Given nothing, as by an unset variable of the shell, these would quietly use
// random inputs, search for another plan, or save no result.
constexpr std::string_view kFileFlags[] = {"html", "inputs",    "outputs",
                                           "plan", "save_plan", "out"};

absl::Status SetValue(const gflags::CommandLineFlagInfo& flag,
                      std::string_view typed, std::string value) {
  if (value.empty() && std::ranges::count(kFileFlags, flag.name) > 0) {
    return absl::InvalidArgumentError(absl::StrCat(typed, " needs a value"));
  }
  // A shell leaves the tilde of --checkpoint=~/run as it is.
  const char* home = std::getenv("HOME");
  if (home != nullptr && value.starts_with("~/")) value.replace(0, 1, home);
  if (gflags::SetCommandLineOption(flag.name.c_str(), value.c_str()).empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        typed, ": '", value, "' is not a valid ", flag.type, " value"));
  }
  return absl::OkStatus();
}

// Sets the flag at the front of `arguments`, and removes it with its value.
absl::Status TakeFlag(const Command& command, Arguments& arguments) {
  const std::string_view argument = arguments.front();
  arguments.remove_prefix(1);
  const size_t equals = argument.find('=');
  const std::string_view typed = argument.substr(0, equals);
  const std::string name = absl::StrReplaceAll(
      absl::AsciiStrToLower(
          typed.substr(absl::StartsWith(typed, "--") ? 2 : 1)),
      {{"-", "_"}});

  std::optional<std::string> value;
  if (equals != std::string_view::npos) value = argument.substr(equals + 1);
  auto flag = FindFlag(command, name);
  if (!flag && !value && absl::StartsWith(name, "no")) {
    flag = FindFlag(command, absl::StripPrefix(name.substr(2), "_"));
    if (flag && flag->type != "bool") flag.reset();
    value = "false";
  }
  if (!flag) return UnknownFlagError(command, typed, name);
  if (!flag->is_default) {
    return absl::InvalidArgumentError(absl::StrCat(typed, " is given twice"));
  }
  if (!value && flag->type == "bool") value = "true";
  if (!value) {
    if (arguments.empty() || absl::StartsWith(arguments.front(), "--")) {
      return absl::InvalidArgumentError(absl::StrCat(typed, " needs a value"));
    }
    value = arguments.front();
    arguments.remove_prefix(1);
  }
  return SetValue(*flag, typed, *value);
}

absl::Status Dispatch(const Command& command, Arguments arguments) {
  if (std::ranges::any_of(arguments, AsksForHelp)) {
    Print(Help(command));
    return absl::OkStatus();
  }
  std::optional<std::string> operand;
  while (!arguments.empty()) {
    if (absl::StartsWith(arguments.front(), "-")) {
      REGATTA_RETURN_IF_ERROR(TakeFlag(command, arguments));
    } else if (operand || command.operand.empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("unexpected argument '", arguments.front(),
                       "'; a flag is written --NAME=VALUE, with quotes around "
                       "a value or path that has spaces"));
    } else {
      operand = arguments.front();
      arguments.remove_prefix(1);
    }
  }
  if (!operand && !command.operand.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat(command.operand, " is missing, as in: regatta ",
                     command.name, " ", command.example));
  }
  return command.run(operand.value_or(""));
}

absl::Status UsageError(absl::Span<const Command> commands,
                        std::string_view message) {
  std::fprintf(stderr, "%s\n", Overview(commands).c_str());
  return absl::InvalidArgumentError(message);
}

}  // namespace

absl::Status RunCommandLine(absl::Span<const Command> commands,
                            Arguments arguments) {
  if (arguments.empty()) {
    return UsageError(commands, "no command given");
  }
  if (arguments[0] == "--version") {
    Print(absl::StrCat("regatta ", kVersion, "\n"));
    return absl::OkStatus();
  }
  const bool wants_help = AsksForHelp(arguments[0]) || arguments[0] == "help";
  if (wants_help && arguments.size() == 1) {
    Print(Overview(commands));
    return absl::OkStatus();
  }
  const std::string_view name = arguments[wants_help ? 1 : 0];
  for (const Command& command : commands) {
    if (!absl::EqualsIgnoreCase(command.name, name)) continue;
    if (!wants_help) return Dispatch(command, arguments.subspan(1));
    Print(Help(command));
    return absl::OkStatus();
  }
  return UsageError(commands,
                    absl::StrCat("unknown command '", name, "'",
                                 DidYouMean(name, commands, &Command::name)));
}

absl::Status SetFlag(absl::Span<const std::string_view> accepted,
                     std::string_view name, const std::string& value) {
  if (std::ranges::count(accepted, name) == 0) {
    const std::string_view meant = FlagAlsoCalled(name, accepted);
    return absl::InvalidArgumentError(
        absl::StrCat("unknown option '", name, "'",
                     DidYouMean(meant.empty() ? name : meant, accepted),
                     "; the options are ", absl::StrJoin(accepted, ", ")));
  }
  return SetValue(
      gflags::GetCommandLineFlagInfoOrDie(std::string(name).c_str()), name,
      value);
}

int ExitStatusOf(const absl::Status& status) {
  if (status.ok()) return 0;
  return absl::IsInvalidArgument(status) || absl::IsNotFound(status) ||
                 absl::IsUnimplemented(status)
             ? 2
             : 1;
}

}  // namespace regatta::cli
