#ifndef REGATTA_OPS_IMPORT_CRITERIA_H_
#define REGATTA_OPS_IMPORT_CRITERIA_H_

#include <cstdint>

#include "ops/import/value.h"

namespace regatta::ops::lowering {

// Paddle's default for labels that do not count.
inline constexpr int64_t kIgnoreIndex = -100;

// The mean cross-entropy of logits, or without `use_softmax` of probabilities,
// whose classes are along `axis`. `labels` are a class for each row, or floats
// for each class. Ignored rows do not count.
Value MeanCrossEntropy(Value scores, Value labels, int64_t axis,
                       bool use_softmax);

Value MeanSquaredError(Value x, Value labels);

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_CRITERIA_H_
