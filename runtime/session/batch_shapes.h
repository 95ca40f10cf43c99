#ifndef REGATTA_RUNTIME_SESSION_BATCH_SHAPES_H_
#define REGATTA_RUNTIME_SESSION_BATCH_SHAPES_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "framework/io/dataset.h"
#include "framework/io/model.h"
#include "ops/import/import.h"

namespace regatta {

// The sizes of `batch` rows of the model's inputs and of the labels that `loss`
// names. 0 rows means as many as the model was saved with, or else 32, or all
// if they are fewer.
absl::StatusOr<ops::InputShapes> BatchShapes(const Model& model,
                                             const Dataset& data,
                                             std::string_view loss,
                                             int64_t batch);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_BATCH_SHAPES_H_
