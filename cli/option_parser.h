#ifndef REGATTA_CLI_OPTION_PARSER_H_
#define REGATTA_CLI_OPTION_PARSER_H_

// The ways in which an option's text becomes the value of a struct's field.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "framework/base/status_macros.h"

namespace regatta::cli {

// One flag or keyword, as a user gave it.
struct Argument {
  std::string name;   // With underscores, such as "memory_limit".
  std::string typed;  // Such as "--Memory-Limit".
  std::string text;
};

// Such as "--memory-limit".
std::string FlagOf(std::string_view name);

// It refers to a field, which must outlive it.
struct Parser {
  std::function<absl::Status(const Argument&)> parse;
  std::optional<bool> switch_default;  // Only for an option that is on or off.
};

absl::Status ParseValue(const Argument& argument, bool& value);
absl::Status ParseValue(const Argument& argument, int& value);
absl::Status ParseValue(const Argument& argument, int64_t& value);
absl::Status ParseValue(const Argument& argument, uint64_t& value);
absl::Status ParseValue(const Argument& argument, double& value);
absl::Status ParseValue(const Argument& argument, std::string& value);
// Commas or semicolons separate the items.
absl::Status ParseValue(const Argument& argument,
                        std::vector<std::string>& value);
template <typename T>
absl::Status ParseValue(const Argument& argument, std::optional<T>& value) {
  return ParseValue(argument, value.emplace());
}

// Any value of the field's type.
template <typename Field>
Parser Value(Field& field) {
  return {[&field](const Argument& given) { return ParseValue(given, field); }};
}

Parser Switch(bool& field);
Parser Switch(std::optional<bool>& field);

// It cannot be empty: given nothing, as by an unset variable of the shell, a
// command would quietly use random inputs, search again, or save no result.
Parser Path(std::string& field);

// A number that `is_valid`. The `rule` says which are: "must be above 0".
template <typename Field, typename IsValid>
Parser Restricted(Field& field, IsValid is_valid, std::string rule) {
  return {[&field, is_valid, rule = std::move(rule)](const Argument& given) {
    REGATTA_RETURN_IF_ERROR(ParseValue(given, field));
    if (is_valid(field)) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat(FlagOf(given.name), " ", rule));
  }};
}

template <typename Field>
Parser AtLeast(int min, Field& field) {
  return Restricted(
      field, [min](Field value) { return value >= min; },
      min == 0 ? "cannot be negative" : absl::StrCat("must be at least ", min));
}

template <typename Field>
Parser Between(int min, int max, Field& field) {
  return Restricted(
      field, [=](Field value) { return value >= min && value <= max; },
      absl::StrCat("must be from ", min, " to ", max));
}

// The position of the text among `names`, in any letter case.
absl::StatusOr<size_t> FindChoice(const Argument& argument,
                                  const std::vector<std::string_view>& names);

template <typename T, typename Field>
Parser Choice(Field& field, std::vector<std::pair<std::string_view, T>> named) {
  return {[&field, named = std::move(named)](const Argument& given) {
    std::vector<std::string_view> names;
    for (const auto& choice : named) names.push_back(choice.first);
    const absl::StatusOr<size_t> index = FindChoice(given, names);
    if (index.ok()) field = named[*index].second;
    return index.status();
  }};
}

// Names the flag in an error.
template <typename T>
absl::StatusOr<T> OfFlag(std::string_view flag, absl::StatusOr<T> value) {
  if (!value.ok()) return Annotate(value.status(), flag);
  return value;
}

// What `parse`, which gives a StatusOr, makes of the text.
template <typename Field, typename Parse>
Parser Parsed(Field& field, Parse parse) {
  return {[&field, parse](const Argument& given) -> absl::Status {
    REGATTA_ASSIGN_OR_RETURN(field,
                             OfFlag(FlagOf(given.name), parse(given.text)));
    return absl::OkStatus();
  }};
}

// Such as "a, b or c".
std::string ListAlternatives(absl::Span<const std::string_view> names);

std::vector<std::string> SplitList(std::string_view text);

}  // namespace regatta::cli

#endif  // REGATTA_CLI_OPTION_PARSER_H_
