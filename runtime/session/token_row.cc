#include "runtime/session/token_row.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/base/suggest.h"
#include "framework/io/convert.h"
#include "ops/autodiff/import_loss.h"

namespace regatta {
namespace {

using Numbers = std::vector<int64_t>;

class TokenParser {
 public:
  TokenParser(const Language& language, const Dataset& data, int64_t row,
              const Sample& sample)
      : language_(language), data_(data), row_(row), sample_(sample) {}

  absl::StatusOr<TokenRow> Parse() && {
    REGATTA_ASSIGN_OR_RETURN(tokens_.ids, Read(kInputIds));
    REGATTA_ASSIGN_OR_RETURN(tokens_.mask, ReadIfPresent(kAttentionMask));
    REGATTA_ASSIGN_OR_RETURN(tokens_.positions, ReadIfPresent(kPositionIds));
    REGATTA_ASSIGN_OR_RETURN(Numbers labels, ReadIfPresent(ops::kLabels));
    if (labels.empty()) REGATTA_RETURN_IF_ERROR(CheckHasNoLossMask());
    REGATTA_RETURN_IF_ERROR(
        Check(kAttentionMask, tokens_.mask, 2, "neither 0 nor 1"));
    Hide(labels);

    const std::string unknown =
        absl::StrCat("outside the vocabulary of ", language_.vocabulary);
    REGATTA_RETURN_IF_ERROR(
        Check(kInputIds, tokens_.ids, language_.vocabulary, unknown));
    REGATTA_RETURN_IF_ERROR(Check(ops::kLabels, labels, language_.vocabulary,
                                  unknown + " and not -100", kIgnoredLabel));
    REGATTA_RETURN_IF_ERROR(CheckPositions());
    REGATTA_RETURN_IF_ERROR(SettleMask());
    Shift(labels.empty() ? tokens_.ids : labels);
    if (std::ranges::equal(tokens_.positions,
                           std::views::iota(int64_t{0}, tokens_.size()))) {
      tokens_.positions.clear();
    }
    return std::move(tokens_);
  }

 private:
  template <typename... Parts>
  absl::Status Error(const char* key, const Parts&... parts) const {
    return absl::InvalidArgumentError(
        absl::StrCat(data_.PlaceOfRow(row_), ": '", key, "'", parts...));
  }

  absl::StatusOr<Numbers> Read(const char* key) const {
    REGATTA_ASSIGN_OR_RETURN(const Tensor array,
                             FindInSample(data_, row_, sample_, key));
    const bool is_mask = std::string_view(key) == kAttentionMask;
    if (array.rank() != 1 || !IsConvertible(array.dtype(), DataType::kInt64) ||
        (array.dtype() == DataType::kBool && !is_mask)) {
      return Error(key, " is ", array.type().ToString(),
                   ", but must be a list of integers");
    }
    const absl::StatusOr<Tensor> numbers =
        ConvertSafely(array, DataType::kInt64);
    if (!numbers.ok()) return Error(key, ": ", numbers.status().message());
    return numbers->ToInts();
  }

  // Under another name, labels would be left out without a sign.
  absl::Status CheckIsNotMisspelt(const char* key) const {
    for (const auto& [name, array] : sample_) {
      if (name != kInputIds && array.ok() &&
          array->shape() == Shape{tokens_.size()} &&
          !NearestName(name, {key}).empty()) {
        return Error(name.c_str(), " would be ignored (did you mean '", key,
                     "'?)");
      }
    }
    return absl::OkStatus();
  }

  // As Megatron, TRL and chat templates name it. Without a sign, the prompts
  // would be learned too.
  absl::Status CheckHasNoLossMask() const {
    for (const char* key :
         {"loss_mask", "completion_mask", "assistant_masks"}) {
      const auto mask = sample_.find(key);
      if (mask == sample_.end() || !mask->second.ok() ||
          std::ranges::count(mask->second->ToDoubles(), 0.0) == 0) {
        continue;
      }
      return Error(key, " would be ignored; give '", ops::kLabels,
                   "', with -100 for the tokens that do not count");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Numbers> ReadIfPresent(const char* key) const {
    if (!sample_.contains(key)) {
      REGATTA_RETURN_IF_ERROR(CheckIsNotMisspelt(key));
      return Numbers();
    }
    REGATTA_ASSIGN_OR_RETURN(Numbers numbers, Read(key));
    if (numbers.size() == tokens_.ids.size()) return numbers;
    return Error(key, " has length ", numbers.size(), ", but '", kInputIds,
                 "' has ", tokens_.size());
  }

  absl::Status Check(const char* key, const Numbers& numbers, int64_t end,
                     const std::string& cause, int64_t also_allowed = 0) const {
    const auto bad = std::ranges::find_if(numbers, [&](int64_t number) {
      return (number < 0 || number >= end) && number != also_allowed;
    });
    if (bad == numbers.end()) return absl::OkStatus();
    return Error(key, " has ", *bad, " at index ", bad - numbers.begin(),
                 ", which is ", cause);
  }

  // Drops the padding at the end. Other hidden tokens may hold any number, as
  // nothing reads them.
  void Hide(Numbers& labels) {
    Numbers& mask = tokens_.mask;
    if (mask.empty()) return;
    while (!mask.empty() && mask.back() == 0) mask.pop_back();
    for (Numbers* list : {&tokens_.ids, &tokens_.positions, &labels}) {
      list->resize(std::min(list->size(), mask.size()));
    }
    for (size_t i = 0; i < mask.size(); ++i) {
      if (mask[i] != 0) continue;
      tokens_.ids[i] = 0;
      if (!labels.empty()) labels[i] = kIgnoredLabel;
      // `cumsum(mask) - 1` gives -1 for padding at the start.
      if (!tokens_.positions.empty()) {
        tokens_.positions[i] = std::max<int64_t>(tokens_.positions[i], 0);
      }
    }
  }

  // Where positions jump, the model starts a document unless it is given a
  // mask. Any other sample may give it one, so only a mask of its own is sure.
  absl::Status SettleMask() {
    const Numbers& positions = tokens_.positions;
    const auto jump =
        std::ranges::adjacent_find(positions, [](int64_t last, int64_t next) {
          return next != 0 && next != last + 1;
        });
    if (jump == positions.end()) {
      if (std::ranges::count(tokens_.mask, 0) == 0) tokens_.mask.clear();
    } else if (tokens_.mask.empty()) {
      return Error(kPositionIds, " goes from ", jump[0], " to ", jump[1],
                   " at index ", jump + 1 - positions.begin(),
                   "; start a new document at 0, or give an '", kAttentionMask,
                   "' to go on with this one");
    }
    return absl::OkStatus();
  }

  absl::Status CheckPositions() const {
    const int64_t most = PositionsToTrain(language_);
    if (!tokens_.positions.empty()) {
      return Check(kPositionIds, tokens_.positions, most,
                   absl::StrCat("outside the model's ", most, " positions"));
    }
    if (tokens_.size() <= most) return absl::OkStatus();
    return Error(kInputIds, " has ", tokens_.size(),
                 " tokens, but the model has ", most,
                 " positions; shorten or split the sample");
  }

  void Shift(const Numbers& labels) {
    const Numbers& mask = tokens_.mask;
    const Numbers& positions = tokens_.positions;
    tokens_.targets.assign(labels.size(), kIgnoredLabel);
    for (size_t i = 1; i < labels.size(); ++i) {
      if ((mask.empty() || (mask[i - 1] != 0 && mask[i] != 0)) &&
          (positions.empty() || positions[i] != 0)) {
        tokens_.targets[i - 1] = labels[i];
      }
    }
  }

  const Language& language_;
  const Dataset& data_;
  const int64_t row_;
  const Sample& sample_;
  TokenRow tokens_;
};

}  // namespace

int64_t PositionsToTrain(const Language& language) {
  return std::min(language.max_positions,
                  language.position_limit.value_or(language.max_positions));
}

absl::StatusOr<TokenRow> ToTokenRow(const Language& language,
                                    const Dataset& data, int64_t row,
                                    const Sample& sample) {
  return TokenParser(language, data, row, sample).Parse();
}

}  // namespace regatta
