#ifndef REGATTA_AUTO_PARALLEL_SEARCH_DESCENT_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_DESCENT_H_

#include "auto_parallel/search/candidates.h"
#include "auto_parallel/search/evaluator.h"
#include "auto_parallel/search/mix.h"

namespace regatta::search {

// Block coordinate descent from `start`: with the other mesh axes held still,
// one axis gets its use by all ops together. If the result does not fit, memory
// gets a Lagrange multiplier. Offers what it finds, and returns the best.
Tradeoff Descend(Evaluator& evaluator, const FoldedPlan& start);

// About the work of one step of that.
double StepWork(const Workload& workload);

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_DESCENT_H_
