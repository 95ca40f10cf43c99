#ifndef REGATTA_RUNTIME_SESSION_BATCH_SHAPES_H_
#define REGATTA_RUNTIME_SESSION_BATCH_SHAPES_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "framework/io/dataset.h"
#include "framework/io/model.h"
#include "ops/import/import.h"

namespace regatta {

// Whether the loss is a language model's default.
bool PredictsTokens(const Model& model, std::string_view loss);

// The input that an attached loss compares with, or nothing.
std::string LabelsOf(const Model& model, std::string_view loss);

// What a step reads, in its order: the model's inputs, the optional ones that
// the data `has`, and the labels.
std::vector<std::string> InputNames(
    const Model& model, std::string_view loss,
    absl::FunctionRef<bool(const std::string&)> has);

// Null for labels that the model does not take.
const ModelTensor* FindInput(const Model& model, std::string_view name);

// The batch that the model was saved with, or 0 if it takes any.
int64_t SavedBatch(const Model& model);

// Checks the batch that is `asked` for. 0 means as many rows as the model was
// saved with, or else 32, or all `rows` if they are fewer.
absl::StatusOr<int64_t> ChooseBatch(const Model& model, int64_t asked,
                                    int64_t rows);

// The sizes of such a batch of arrays.
absl::StatusOr<ops::InputShapes> BatchShapes(const Model& model,
                                             const Dataset& data,
                                             std::string_view loss,
                                             int64_t batch);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_BATCH_SHAPES_H_
