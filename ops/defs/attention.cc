#include "ops/defs/attention.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace regatta::ops {
namespace {

constexpr size_t kRequired = 3;

constexpr std::array<std::string_view, kNumAttentionOperands> kNames = {
    "q",
    "k",
    "v",
    "bias",
    "mask",
    "key_mask",
    "query_documents",
    "key_documents",
    "query_positions",
    "key_positions",
    "hidden_rows",
    "batch_counters",
    "head_counters",
    "query_counters",
    "key_counters",
    "g",
    "log_sum_exp",
    "delta",
    "log_remainder"};

}  // namespace

AttentionOperandSet ReadAttentionOperands(const ir::Attrs& attrs) {
  AttentionOperandSet set = {true, true, true};
  for (const std::string_view name :
       absl::StrSplit(attrs.String("with"), ' ', absl::SkipEmpty())) {
    const size_t index = std::ranges::find(kNames, name) - kNames.begin();
    if (index < set.size()) set[index] = true;
  }
  return set;
}

void WriteAttentionOperands(const AttentionOperandSet& set, ir::Attrs& attrs) {
  std::vector<std::string_view> names;
  for (size_t i = kRequired; i < set.size(); ++i) {
    if (set[i]) names.push_back(kNames[i]);
  }
  if (!names.empty() || attrs.Has("with")) {
    attrs.Set("with", absl::StrJoin(names, " "));
  }
}

}  // namespace regatta::ops
