#ifndef REGATTA_AUTO_PARALLEL_EXPLAIN_TEXT_H_
#define REGATTA_AUTO_PARALLEL_EXPLAIN_TEXT_H_

#include <string>

#include "auto_parallel/planner/plan_report.h"

namespace regatta {

// The plan for a terminal: the mesh, time and memory beside those of data
// parallelism, the layers, and the costliest collectives.
std::string PlanToText(const PlanReport& planned);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_EXPLAIN_TEXT_H_
