#ifndef REGATTA_AUTO_PARALLEL_SEARCH_MIX_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_MIX_H_

#include <optional>

#include "auto_parallel/search/candidates.h"
#include "auto_parallel/search/chunks.h"
#include "auto_parallel/search/evaluator.h"

namespace regatta::search {

// Plans on both sides of the memory limit. A *lean* one is slower, and needs
// less memory.
struct Tradeoff {
  FoldedPlan fast;

  // Unless `fast` fits, or nothing does.
  std::optional<FoldedPlan> lean;

  // Like `lean`, but holding what passes between layers as `fast` does, so that
  // any layer can follow either.
  std::optional<FoldedPlan> lean_inside;
};

// Tries plans in which no more layers are lean than need be.
void TryMixes(Evaluator& evaluator, const Tradeoff& tradeoff, Cuts cuts);

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_MIX_H_
