#ifndef REGATTA_AUTO_PARALLEL_SPMD_RULES_CHOOSE_H_
#define REGATTA_AUTO_PARALLEL_SPMD_RULES_CHOOSE_H_

#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/spmd_rules/rule_def.h"

namespace regatta::spmd {

struct Split {
  std::vector<Layout> operands;
  std::vector<Layout> results;
};

// Each entry is a layout that a tensor has or is wanted in, or has no say.
using Wishes = absl::Span<const std::optional<Layout>>;

// The factor engine's answer. Where that cannot meet every wish, the engine is
// also asked about each subset of them, and the answer that moves the fewest
// elements wins; then the one with the least left to reduce, then the finest.
Split ChooseSplit(const Description& description, Wishes operands,
                  Wishes results);

}  // namespace regatta::spmd

#endif  // REGATTA_AUTO_PARALLEL_SPMD_RULES_CHOOSE_H_
