#ifndef REGATTA_AUTO_PARALLEL_EXPLAIN_SUMMARY_H_
#define REGATTA_AUTO_PARALLEL_EXPLAIN_SUMMARY_H_

#include "auto_parallel/planner/plan_report.h"
#include "auto_parallel/search/alternatives.h"
#include "nlohmann/json_fwd.hpp"

namespace regatta {

// What `regatta plan --json` prints. docs/planning.md lists the keys.
nlohmann::ordered_json SummarizePlan(const PlanReport& planned);
nlohmann::ordered_json SummarizeAlternatives(const PlanReport& planned,
                                             const Alternatives& alternatives);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_EXPLAIN_SUMMARY_H_
