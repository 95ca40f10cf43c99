#ifndef REGATTA_AUTO_PARALLEL_SPMD_RULES_DESCRIBE_H_
#define REGATTA_AUTO_PARALLEL_SPMD_RULES_DESCRIBE_H_

#include <string_view>

#include "auto_parallel/spmd_rules/rule_def.h"
#include "ir/core/attrs.h"

namespace regatta::spmd {

// Checks a use of an op against `def`, fills in defaults, and describes it. The
// signature has one operand for each of `inputs`.
Described Describe(const RuleDef& def, std::string_view name,
                   const Shapes& inputs, const Shapes& outputs,
                   const ir::Attrs& attrs);

// The same for its gradient, whose factors are those of the op.
Described DescribeGradient(const RuleDef& def, std::string_view name,
                           const Shapes& inputs, const ir::Attrs& attrs);

}  // namespace regatta::spmd

#endif  // REGATTA_AUTO_PARALLEL_SPMD_RULES_DESCRIBE_H_
