#ifndef REGATTA_AUTO_PARALLEL_EXPLAIN_WHY_H_
#define REGATTA_AUTO_PARALLEL_EXPLAIN_WHY_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "auto_parallel/planner/planner.h"
#include "auto_parallel/search/alternatives.h"

namespace regatta {

// The other ways to split the tensor or the op of that name.
absl::StatusOr<Alternatives> FindAlternatives(const PlannedModel& planned,
                                              std::string_view name);

std::string AlternativesToText(const PlannedModel& planned,
                               const Alternatives& alternatives);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_EXPLAIN_WHY_H_
