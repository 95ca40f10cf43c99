#ifndef REGATTA_AUTO_PARALLEL_SEARCH_DESCENT_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_DESCENT_H_

#include "auto_parallel/search/candidates.h"
#include "auto_parallel/search/mix.h"
#include "auto_parallel/search/trial.h"

namespace regatta::search {

// Improves `start` one mesh axis at a time: with the other axes held still, one
// axis gets its use by all ops together. If the result does not fit, memory
// gets a price. Enters what it finds, and returns the best.
Bracket Descend(Trial& trial, const Picks& start);

// About the work of one step of that.
double StepWork(const Workload& workload);

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_DESCENT_H_
