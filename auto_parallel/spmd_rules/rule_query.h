#ifndef REGATTA_AUTO_PARALLEL_SPMD_RULES_RULE_QUERY_H_
#define REGATTA_AUTO_PARALLEL_SPMD_RULES_RULE_QUERY_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/spmd_rules/spmd_rule.h"
#include "ir/core/attrs.h"

// Asking a rule in text, as `regatta rule` does.

namespace regatta {

// Reads "36x48[y,_];48;none". A shape alone is replicated, "[]" is a scalar,
// and "none" is an optional input that is left out.
absl::StatusOr<std::vector<DistMetaTensor>> ParseTensors(
    std::string_view text, const ProcessMesh& mesh);

// Reads a JSON object of bools, numbers, strings and lists of integers. A null
// leaves the default, and "inf" and "-inf" are numbers.
absl::StatusOr<ir::Attrs> ParseAttrs(std::string_view json);

// Each tensor with the shape that it has and the attr that the rule gave it.
struct RuleAnswer {
  std::vector<DistMetaTensor> inputs;
  std::vector<DistMetaTensor> outputs;
  SpmdInfo info;
  // Those whose plan gave the answer, if it is not the rule's.
  std::vector<std::string> core_ops;
};

// The forward rule if `outputs` is empty. Otherwise the reverse rule, for
// outputs written as ParseTensors reads them, but whose shapes may be left out.
absl::StatusOr<RuleAnswer> AskRule(std::string_view name,
                                   const ProcessMesh& mesh,
                                   std::vector<DistMetaTensor> inputs,
                                   std::string_view outputs,
                                   const ir::Attrs& attrs);

// The layout as text, or "none".
std::string LayoutTextOf(const DistMetaTensor& tensor);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_SPMD_RULES_RULE_QUERY_H_
