#include "runtime/session/prompts.h"

#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/io/model.h"

namespace regatta {
namespace {

absl::StatusOr<const ArrayRows*> FindTokens(const Dataset& data,
                                            const std::string& name) {
  REGATTA_ASSIGN_OR_RETURN(const ArrayRows* array, FindArray(data, name));
  if (array->type.rank() == 2 &&
      (name == kAttentionMask || IsInteger(array->type.dtype))) {
    return array;
  }
  return absl::InvalidArgumentError(
      absl::StrCat(data.name, ": '", name, "' is ", array->Describe(),
                   ", but must be integers [prompts, tokens]"));
}

absl::Status RemovePadding(const Tensor& mask, Prompt& prompt) {
  const std::vector<double> flags = mask.ToDoubles();
  if (flags.size() != prompt.tokens.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat(prompt.place, " has ", prompt.tokens.size(),
                     " tokens, but its ", kAttentionMask, " ", flags.size()));
  }
  std::vector<int64_t> kept;
  for (size_t i = 0; i < flags.size(); ++i) {
    if (flags[i] != 0 && flags[i] != 1) {
      return absl::InvalidArgumentError(
          absl::StrCat(prompt.place, ": ", kAttentionMask, " has ", flags[i],
                       " at index ", i, ", and not 0 or 1"));
    }
    if (flags[i] == 1) kept.push_back(prompt.tokens[i]);
  }
  prompt.tokens = std::move(kept);
  return absl::OkStatus();
}

absl::StatusOr<Tensor> FindList(const Dataset& data, int64_t row,
                                const Sample& sample, const std::string& name) {
  REGATTA_ASSIGN_OR_RETURN(Tensor list, FindInSample(data, row, sample, name));
  if (list.rank() == 1 && (name == kAttentionMask || IsInteger(list.dtype()))) {
    return list;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      data.PlaceOfRow(row), ": '", name, "' must be one list of integers"));
}

absl::StatusOr<Prompt> ReadPrompt(const Dataset& data, int64_t row,
                                  const std::string& name) {
  REGATTA_ASSIGN_OR_RETURN(const Sample sample, ReadSample(data, row));
  const bool has_ids = sample.contains(name) || sample.contains(kInputIds);
  if (!has_ids && (sample.contains("text") || sample.contains("messages"))) {
    return absl::InvalidArgumentError(absl::StrCat(
        data.PlaceOfRow(row), " has no '", kInputIds,
        "'. The command takes tokens: continue text and chat messages in "
        "Python, with regatta.generate"));
  }
  REGATTA_ASSIGN_OR_RETURN(
      const Tensor ids,
      FindList(data, row, sample, sample.contains(name) ? name : kInputIds));
  Prompt prompt{ids.ToInts(), data.PlaceOfRow(row)};
  if (!sample.contains(kAttentionMask)) return prompt;
  REGATTA_ASSIGN_OR_RETURN(const Tensor mask,
                           FindList(data, row, sample, kAttentionMask));
  REGATTA_RETURN_IF_ERROR(RemovePadding(mask, prompt));
  return prompt;
}

absl::StatusOr<std::vector<Prompt>> ReadSamples(const Dataset& data,
                                                int64_t count,
                                                const std::string& name) {
  if (count == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(data.name, " has no prompts"));
  }
  std::vector<Prompt> prompts;
  for (int64_t row = 0; row < count; ++row) {
    REGATTA_ASSIGN_OR_RETURN(prompts.emplace_back(),
                             ReadPrompt(data, row, name));
  }
  return prompts;
}

}  // namespace

absl::StatusOr<std::vector<Prompt>> ReadPrompts(const Dataset& data,
                                                const std::string& name) {
  if (data.samples) return ReadSamples(data, data.samples->count, name);
  const bool has_usual_name =
      data.Find(name) == nullptr && data.Find(kInputIds) != nullptr;
  REGATTA_ASSIGN_OR_RETURN(const ArrayRows* tokens,
                           FindTokens(data, has_usual_name ? kInputIds : name));
  const int64_t rows = tokens->type.shape[0];
  const ArrayRows* mask = nullptr;
  if (!data.is_lone_array && data.Find(kAttentionMask) != nullptr) {
    REGATTA_ASSIGN_OR_RETURN(mask, FindTokens(data, kAttentionMask));
    if (mask->type.shape[0] != rows) {
      return absl::InvalidArgumentError(
          absl::StrCat(data.name, ": the tokens are ", tokens->Describe(),
                       ", but ", kAttentionMask, " is ", mask->Describe()));
    }
  }
  std::vector<Prompt> prompts;
  for (int64_t row = 0; row < rows; ++row) {
    REGATTA_ASSIGN_OR_RETURN(const Tensor ids, tokens->read({row}));
    prompts.push_back({ids.ToInts(), data.PlaceOfRow(row)});
    if (mask == nullptr) continue;
    REGATTA_ASSIGN_OR_RETURN(const Tensor flags, mask->read({row}));
    REGATTA_RETURN_IF_ERROR(RemovePadding(flags, prompts.back()));
  }
  return prompts;
}

}  // namespace regatta
