#ifndef REGATTA_AUTO_PARALLEL_SPMD_RULES_EINSUM_H_
#define REGATTA_AUTO_PARALLEL_SPMD_RULES_EINSUM_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/shape.h"
#include "ops/defs/signature.h"

namespace regatta::spmd {

// For an equation such as "...ij,jk->...ik", whose result may be left implicit.
// Sizes of 1 broadcast, and a diagonal stays whole.
absl::StatusOr<ops::Signature> EinsumSignature(
    std::string_view equation, absl::Span<const Shape> operands);

}  // namespace regatta::spmd

#endif  // REGATTA_AUTO_PARALLEL_SPMD_RULES_EINSUM_H_
