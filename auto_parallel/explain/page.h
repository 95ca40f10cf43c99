#ifndef REGATTA_AUTO_PARALLEL_EXPLAIN_PAGE_H_
#define REGATTA_AUTO_PARALLEL_EXPLAIN_PAGE_H_

#include <string>

#include "auto_parallel/planner/plan_report.h"

namespace regatta {

// One HTML page that has no script and loads nothing, so it also suits a
// sandboxed frame. It stays within a few megabytes for any model.
std::string PlanToHtml(const PlanReport& planned);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_EXPLAIN_PAGE_H_
