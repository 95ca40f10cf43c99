#include "cli/option_parser.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace regatta::cli {
namespace {

absl::Status CheckIs(std::string_view type, const Argument& argument,
                     bool is_parsed) {
  if (is_parsed) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(argument.typed, ": '", argument.text, "' is not a valid ",
                   type, " value"));
}

template <typename T>
bool ParseInteger(std::string_view text, T& value) {
  return absl::StartsWithIgnoreCase(text, "0x")
             ? absl::SimpleHexAtoi(text, &value)
             : absl::SimpleAtoi(text, &value);
}

}  // namespace

std::string FlagOf(std::string_view name) {
  return absl::StrCat("--", absl::StrReplaceAll(name, {{"_", "-"}}));
}

absl::Status ParseValue(const Argument& argument, bool& value) {
  return CheckIs("bool", argument, absl::SimpleAtob(argument.text, &value));
}

absl::Status ParseValue(const Argument& argument, int& value) {
  return CheckIs("int32", argument, ParseInteger(argument.text, value));
}

absl::Status ParseValue(const Argument& argument, int64_t& value) {
  return CheckIs("int64", argument, ParseInteger(argument.text, value));
}

absl::Status ParseValue(const Argument& argument, uint64_t& value) {
  return CheckIs("uint64", argument, ParseInteger(argument.text, value));
}

absl::Status ParseValue(const Argument& argument, double& value) {
  return CheckIs("double", argument, absl::SimpleAtod(argument.text, &value));
}

absl::Status ParseValue(const Argument& argument, std::string& value) {
  value = argument.text;
  return absl::OkStatus();
}

absl::Status ParseValue(const Argument& argument,
                        std::vector<std::string>& value) {
  value = SplitList(argument.text);
  return absl::OkStatus();
}

Parser Switch(bool& field) { return {Value(field).parse, field}; }

Parser Switch(std::optional<bool>& field) {
  return {Value(field).parse, false};
}

Parser Path(std::string& field) {
  return {[&field](const Argument& given) {
    if (!given.text.empty()) return ParseValue(given, field);
    return absl::InvalidArgumentError(
        absl::StrCat(given.typed, " needs a value"));
  }};
}

absl::StatusOr<size_t> FindChoice(const Argument& argument,
                                  const std::vector<std::string_view>& names) {
  const std::string_view text = absl::StripAsciiWhitespace(argument.text);
  for (size_t i = 0; i < names.size(); ++i) {
    if (absl::EqualsIgnoreCase(text, names[i])) return i;
  }
  return absl::InvalidArgumentError(
      absl::StrCat(FlagOf(argument.name), " must be ", ListAlternatives(names),
                   ", not '", argument.text, "'"));
}

std::string ListAlternatives(absl::Span<const std::string_view> names) {
  if (names.size() < 2) return absl::StrJoin(names, "");
  return absl::StrCat(absl::StrJoin(names.first(names.size() - 1), ", "),
                      " or ", names.back());
}

std::vector<std::string> SplitList(std::string_view text) {
  std::vector<std::string> items =
      absl::StrSplit(text, absl::ByAnyChar(",;"), absl::SkipWhitespace());
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
}

}  // namespace regatta::cli
