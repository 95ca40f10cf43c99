#ifndef REGATTA_PADDLE2CINN_FUSION_RULES_H_
#define REGATTA_PADDLE2CINN_FUSION_RULES_H_

#include "ir/cluster/cluster.h"
#include "ir/core/function.h"

namespace regatta::cinn {

// How `op` of `function` fuses. An op with regions is a barrier, and one that
// the kernel compiler cannot do exactly is opaque.
ir::OpTraits FusionTraits(const ir::Function& function, const ir::Op& op);

}  // namespace regatta::cinn

#endif  // REGATTA_PADDLE2CINN_FUSION_RULES_H_
