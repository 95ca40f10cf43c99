#ifndef REGATTA_CLI_WEIGHT_FLAGS_H_
#define REGATTA_CLI_WEIGHT_FLAGS_H_

#include "absl/status/statusor.h"
#include "runtime/session/weight_rules.h"

namespace regatta::cli {

// From --lr-scale, --regularizer and --no-clip.
absl::StatusOr<WeightRules> WeightRulesFromFlags();

}  // namespace regatta::cli

#endif  // REGATTA_CLI_WEIGHT_FLAGS_H_
