#ifndef REGATTA_PADDLE2CINN_FUSION_REGION_DESC_H_
#define REGATTA_PADDLE2CINN_FUSION_REGION_DESC_H_

#include "absl/status/statusor.h"
#include "ir/core/function.h"
#include "paddle2cinn/desc/desc.h"

namespace regatta::cinn {

// The region of a fusion op, in the form that paddle2cinn/lower/lower.h reads.
// Vars are numbered, so no name from a model goes any further.
absl::StatusOr<ProgramDesc> DescribeRegion(const ir::Function& region);

}  // namespace regatta::cinn

#endif  // REGATTA_PADDLE2CINN_FUSION_REGION_DESC_H_
