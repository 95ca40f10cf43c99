#include "cli/weight_flags.h"

#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "cli/flags.h"
#include "framework/base/status_macros.h"
#include "gflags/gflags.h"

DEFINE_string(lr_scale, "", "Factors for some weights' rates: GLOB=F,...");
DEFINE_string(regularizer, "",
              "Some weights' own regularizers: GLOB=l1:F,GLOB=l2:F,...");
DEFINE_string(no_clip, "", "Globs of weights that --clip-norm leaves out");

namespace regatta::cli {
namespace {

std::optional<double> ParseFactor(std::string_view text) {
  double factor = 0;
  if (absl::SimpleAtod(text, &factor) && std::isfinite(factor) && factor >= 0) {
    return factor;
  }
  return std::nullopt;
}

std::optional<ops::Regularizer> ParseRegularizer(std::string_view text) {
  using Kind = ops::Regularizer::Kind;
  const bool is_l1 = absl::StartsWithIgnoreCase(text, "l1:");
  if (!is_l1 && !absl::StartsWithIgnoreCase(text, "l2:")) return std::nullopt;
  const std::optional<double> factor = ParseFactor(text.substr(3));
  if (!factor) return std::nullopt;
  return ops::Regularizer{is_l1 ? Kind::kL1 : Kind::kL2, *factor};
}

template <typename T>
absl::StatusOr<std::vector<std::pair<std::string, T>>> ParseRules(
    std::string_view flag, std::string_view text, std::string_view form,
    std::optional<T> (*parse)(std::string_view)) {
  std::vector<std::pair<std::string, T>> rules;
  for (const std::string_view item : SplitList(text)) {
    const size_t equals = item.rfind('=');
    const std::optional<T> value =
        equals == std::string_view::npos
            ? std::nullopt
            : parse(absl::StripAsciiWhitespace(item.substr(equals + 1)));
    if (!value) {
      return absl::InvalidArgumentError(
          absl::StrCat(flag, ": '", item, "' must be ", form,
                       ", where F is a number of at least 0"));
    }
    rules.emplace_back(absl::StripAsciiWhitespace(item.substr(0, equals)),
                       *value);
  }
  return rules;
}

}  // namespace

absl::StatusOr<WeightRules> WeightRulesFromFlags() {
  WeightRules rules{.unclipped = SplitList(FLAGS_no_clip)};
  REGATTA_ASSIGN_OR_RETURN(
      rules.rate_scales,
      ParseRules("--lr-scale", FLAGS_lr_scale, "GLOB=F", ParseFactor));
  REGATTA_ASSIGN_OR_RETURN(
      rules.regularizers,
      ParseRules("--regularizer", FLAGS_regularizer, "GLOB=l1:F or GLOB=l2:F",
                 ParseRegularizer));
  return rules;
}

}  // namespace regatta::cli
