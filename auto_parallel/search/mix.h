#ifndef REGATTA_AUTO_PARALLEL_SEARCH_MIX_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_MIX_H_

#include <optional>

#include "auto_parallel/search/candidates.h"
#include "auto_parallel/search/chunks.h"
#include "auto_parallel/search/trial.h"

namespace regatta::search {

// The picks on both sides of the memory limit.
struct Bracket {
  Picks fast;

  // Unless `fast` fits, or nothing does.
  std::optional<Picks> lean;

  // Like `lean`, but holding what passes between layers as `fast` does, so that
  // any layer can follow either.
  std::optional<Picks> lean_inside;
};

// Tries plans in which no more layers are lean than need be.
void TryMixes(Trial& trial, const Bracket& bracket, Cuts cuts);

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_MIX_H_
