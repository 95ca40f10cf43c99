#ifndef REGATTA_AUTO_PARALLEL_SEARCH_EXACT_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_EXACT_H_

#include "auto_parallel/search/candidates.h"
#include "auto_parallel/search/evaluator.h"

namespace regatta::search {

// Minimises over all candidates at once, if the problem is small enough for
// `effort`, and offers the result. Returns whether it proved that no plan of
// the evaluator's setting beats the incumbent. `start` has what is fixed.
bool SolveExactly(Evaluator& evaluator, const FoldedPlan& start, double effort);

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_EXACT_H_
