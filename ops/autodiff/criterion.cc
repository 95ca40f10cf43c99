#include "ops/autodiff/criterion.h"

#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace regatta::ops {
namespace {

bool ParseArgument(std::string_view text, TrainingImport& training) {
  if (absl::ConsumePrefix(&text, "axis=")) {
    return !training.class_axis &&
           absl::SimpleAtoi(text, &training.class_axis.emplace());
  }
  return absl::ConsumePrefix(&text, "use_softmax=") && !training.use_softmax &&
         absl::SimpleAtob(text, &training.use_softmax.emplace());
}

}  // namespace

absl::Status ParseCriterion(std::string_view text, TrainingImport& training) {
  std::string plain = absl::AsciiStrToLower(text);
  std::erase_if(plain, absl::ascii_isspace);
  if (plain == "mse") training.criterion = Criterion::kMeanSquaredError;
  if (plain == "cross_entropy") training.criterion = Criterion::kCrossEntropy;
  std::string_view arguments = plain;
  if (!absl::ConsumePrefix(&arguments, "cross_entropy(") ||
      !absl::ConsumeSuffix(&arguments, ")")) {
    return absl::OkStatus();
  }
  training.criterion = Criterion::kCrossEntropy;
  for (const std::string_view argument :
       absl::StrSplit(arguments, ',', absl::SkipEmpty())) {
    if (!ParseArgument(argument, training)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--loss: cross_entropy takes axis=N and use_softmax=true or false, "
          "each once, and not '",
          argument, "'"));
    }
  }
  return absl::OkStatus();
}

}  // namespace regatta::ops
