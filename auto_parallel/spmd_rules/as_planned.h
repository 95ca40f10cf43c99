#ifndef REGATTA_AUTO_PARALLEL_SPMD_RULES_AS_PLANNED_H_
#define REGATTA_AUTO_PARALLEL_SPMD_RULES_AS_PLANNED_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/spmd_rules/rule_query.h"
#include "ir/core/attrs.h"

namespace regatta {

// AskRule's forward answer, unless the op can run and a model of that one op is
// planned otherwise. Then the layouts in which that plan reads the inputs and
// gives the first output. A rule sees a Paddle op whole, but a plan splits each
// of the core ops that it is lowered to.
absl::StatusOr<RuleAnswer> AskAsPlanned(
    std::string_view name, const ProcessMesh& mesh,
    const std::vector<DistMetaTensor>& inputs, const ir::Attrs& attrs);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_SPMD_RULES_AS_PLANNED_H_
