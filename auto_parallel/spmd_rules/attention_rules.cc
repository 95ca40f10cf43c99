#include <numeric>
#include <string>
#include <vector>

#include "auto_parallel/spmd_rules/letters.h"
#include "auto_parallel/spmd_rules/rule_def.h"
#include "framework/base/status_macros.h"

namespace regatta::spmd {
namespace {

// Each of the h key heads serves g query heads. The outputs are the result, the
// softmax, its log-sum-exp, and the generator's seed and offset.
Described FlashAttention(const OpCall& call) {
  if (call.input(1).size() != 4) {
    return Refuse("k must be [batch, sequence, heads, width]");
  }
  Letters letters(call);
  letters.Define('h', call.input(1)[2]);
  letters.Define('r', 2);
  REGATTA_RETURN_IF_ERROR(
      letters.Match({"bs(hg)d", "bthd", "bthe", "R", "b?(hg)?s?t"}));
  letters.SetWhole("tdeRr");
  // The causal mask depends on where a query is.
  if (call.attrs.Bool("causal")) letters.SetWhole("s");
  return letters.WithResults({"bs(hg)e", "b(hg)st", "b(hg)s", "r"});
}

// Rotates q, and k and v if given, each to an output. Their head counts may
// differ, so they are split by what those have in common.
Described Rope(const OpCall& call) {
  constexpr int kSin = 3;
  constexpr int kCos = 4;
  constexpr int kPositions = 5;
  const std::string_view tokens = call.attrs.Bool("time_major") ? "sb" : "bs";
  std::vector<std::string> patterns;
  std::vector<int> rotated;
  int64_t heads = 0;
  for (int i = 0; i < kSin; ++i) {
    const std::string_view group = std::string_view("ijk").substr(i, 1);
    patterns.push_back(absl::StrCat(tokens, "(h", group, ")d"));
    if (!call.has_input(i)) continue;
    rotated.push_back(i);
    if (call.input(i).size() == 4) heads = std::gcd(heads, call.input(i)[2]);
  }
  if (call.has_input(kSin) != call.has_input(kCos)) {
    return Refuse("sin and cos must be given together");
  }
  // With position_ids, any token may look up any row of the tables.
  const std::string_view row = call.has_input(kPositions) ? "p" : "s";
  const std::string table = call.has_input(kSin) && call.input(kSin).size() == 2
                                ? absl::StrCat(row, "d")
                                : absl::StrCat("b?", row, "1d");
  Letters letters(call);
  letters.Define('h', heads);
  REGATTA_RETURN_IF_ERROR(letters.Match(
      {patterns[0], patterns[1], patterns[2], table, table, "bs"}));
  letters.SetWhole("dpijk");
  // Without tables, the angle depends on where a token is.
  if (!call.has_input(kSin)) letters.SetWhole("s");
  std::vector<std::string_view> results;
  results.reserve(rotated.size());
  for (int i : rotated) results.emplace_back(patterns[i]);
  return Linear(letters.WithResults(results), rotated);
}

}  // namespace

std::vector<RuleDef> AttentionRules() {
  return {
      {"flash_attention flash_attn",
       "q k v #fixed_seed_offset? #attn_mask?",
       FlashAttention,
       {{"causal", false}},
       "dropout return_softmax is_test rng_name"},
      {"fused_rotary_position_embedding",
       "q k? v? #sin? #cos? #position_ids?",
       Rope,
       {{"time_major", false}},
       "use_neox_rotary_style rotary_emb_base",
       Gradient::kOfAll},
  };
}

}  // namespace regatta::spmd
