#ifndef REGATTA_OPS_AUTODIFF_CRITERION_H_
#define REGATTA_OPS_AUTODIFF_CRITERION_H_

#include <string_view>

#include "absl/status/status.h"
#include "ops/import/training.h"

namespace regatta::ops {

// Reads "mse", "cross_entropy" or "cross_entropy(axis=1,use_softmax=false)"
// into `training`. Other names leave it without a criterion.
absl::Status ParseCriterion(std::string_view text, TrainingImport& training);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_AUTODIFF_CRITERION_H_
