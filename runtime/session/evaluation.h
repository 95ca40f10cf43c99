#ifndef REGATTA_RUNTIME_SESSION_EVALUATION_H_
#define REGATTA_RUNTIME_SESSION_EVALUATION_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "framework/io/model.h"
#include "runtime/session/batch.h"
#include "runtime/session/batch_reader.h"

namespace regatta {

struct Evaluation {
  double loss = 0;  // 0 if nothing counts.

  // What the loss is a mean over: the labels that count or, for a model's own
  // loss, the rows.
  double weight = 0;
};

// The rows from `first` on that make one batch, of at most `batch`. They are
// filled up with the first if the model takes only that many.
std::vector<int64_t> RowsToEvaluate(const Model& model,
                                    const BatchReader& reader, int64_t first,
                                    int64_t batch);

// The loss over all rows, from the mean that `loss_of` gives for each batch.
absl::StatusOr<Evaluation> EvaluateRows(
    const Model& model, std::string_view loss, const BatchReader& reader,
    int64_t batch,
    absl::FunctionRef<absl::StatusOr<double>(const Batch&)> loss_of);

// The program at `path`, if it can stand for `model` in evaluation.
absl::StatusOr<Model> OpenEvalModel(const Model& model,
                                    const std::string& path);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_EVALUATION_H_
