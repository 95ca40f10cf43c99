#ifndef REGATTA_AUTO_PARALLEL_EXPLAIN_WHY_H_
#define REGATTA_AUTO_PARALLEL_EXPLAIN_WHY_H_

#include <string>

#include "auto_parallel/planner/plan_report.h"
#include "auto_parallel/search/alternatives.h"

namespace regatta {

// Of what FindAlternatives gave.
std::string AlternativesToText(const PlanReport& planned,
                               const Alternatives& alternatives);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_EXPLAIN_WHY_H_
