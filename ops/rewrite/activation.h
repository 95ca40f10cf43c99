#ifndef REGATTA_OPS_REWRITE_ACTIVATION_H_
#define REGATTA_OPS_REWRITE_ACTIVATION_H_

#include <optional>
#include <vector>

#include "ir/core/function.h"
#include "ops/rewrite/editor.h"
#include "ops/rewrite/fused_ops.h"

namespace regatta::rewrite {

struct ActivationMatch {
  fused::Activation activation;
  std::vector<const ir::Op*> ops;  // In order. The last gives the result.
};

// The longest run of ops that computes an activation of `x`, where nothing else
// reads `x` or the values between. The ops are compared as formulas, so it does
// not matter in which order a model multiplies or adds.
std::optional<ActivationMatch> MatchActivation(const Editor& editor,
                                               ir::ValueId x);

}  // namespace regatta::rewrite

#endif  // REGATTA_OPS_REWRITE_ACTIVATION_H_
