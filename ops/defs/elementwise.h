#ifndef REGATTA_OPS_DEFS_ELEMENTWISE_H_
#define REGATTA_OPS_DEFS_ELEMENTWISE_H_

#include "ops/defs/properties.h"

// Short spellings of properties, for the tables of elementwise ops.

namespace regatta::ops {

constexpr OpProperties Elementwise(
    double operations, Precision precision = Precision::kFloat32,
    Sensitivity sensitivity = Sensitivity::kUnknown,
    FusedTypes fused_types = FusedTypes::kAll) {
  return {.kind = OpKind::kElementwise,
          .fused_types = fused_types,
          .precision = precision,
          .sensitivity = sensitivity,
          .operations = operations};
}

constexpr OpProperties Regular(OpProperties properties) {
  properties.is_regular = true;
  return properties;
}

constexpr OpProperties Monotonic(OpProperties properties) {
  properties.is_monotonic = true;
  return properties;
}

constexpr OpProperties Division(OpProperties properties) {
  properties.failure = Failure::kDivisionByZero;
  return properties;
}

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_ELEMENTWISE_H_
