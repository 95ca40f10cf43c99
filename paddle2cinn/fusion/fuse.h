#ifndef REGATTA_PADDLE2CINN_FUSION_FUSE_H_
#define REGATTA_PADDLE2CINN_FUSION_FUSE_H_

#include <string_view>

#include "absl/functional/function_ref.h"
#include "ir/core/function.h"

namespace regatta::cinn {

// The op that computes its one region: a function of core ops, with the op's
// operands as its inputs and the op's results as its outputs.
inline constexpr std::string_view kFusionOp = "fusion";

// Replaces each cluster of fusible ops by a kFusionOp. Other ops keep their
// order, and values their ids. Constants of one element move into the regions.
void Fuse(ir::Function& function,
          absl::FunctionRef<bool(const ir::Op&)> is_collective);

}  // namespace regatta::cinn

#endif  // REGATTA_PADDLE2CINN_FUSION_FUSE_H_
