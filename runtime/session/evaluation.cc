#include "runtime/session/evaluation.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/base/stop.h"
#include "runtime/session/batch_shapes.h"
#include "runtime/session/token_row.h"

namespace regatta {
namespace {

double WeightOf(const Model& model, std::string_view loss, const Batch& batch) {
  const auto labels = std::ranges::find(batch.arrays, LabelsOf(model, loss),
                                        &NamedTensor::name);
  if (labels == batch.arrays.end()) return static_cast<double>(batch.samples);
  int64_t count = labels->tensor.num_elements();
  if (!IsFloat(labels->tensor.dtype()) &&
      !absl::StartsWithIgnoreCase(absl::StripAsciiWhitespace(loss), "mse")) {
    count -= std::ranges::count(labels->tensor.ToInts(), kIgnoredLabel);
  }
  return static_cast<double>(count);
}

}  // namespace

std::vector<int64_t> RowsToEvaluate(const Model& model,
                                    const BatchReader& reader, int64_t first,
                                    int64_t batch) {
  std::vector<int64_t> rows;
  for (int64_t row = first; row < std::min(first + batch, reader.rows()) &&
                            reader.SizesOf(row) == reader.SizesOf(first);
       ++row) {
    rows.push_back(row);
  }
  if (SavedBatch(model) != 0) rows.resize(batch, first);
  return rows;
}

absl::StatusOr<Evaluation> EvaluateRows(
    const Model& model, std::string_view loss, const BatchReader& reader,
    int64_t batch,
    absl::FunctionRef<absl::StatusOr<double>(const Batch&)> loss_of) {
  double sum = 0;
  double weight = 0;
  const auto add = [&](absl::Span<const int64_t> rows,
                       double share) -> absl::Status {
    REGATTA_ASSIGN_OR_RETURN(const Batch read, reader.Read(rows));
    const double own = WeightOf(model, loss, read) * share;
    if (own == 0) return absl::OkStatus();
    REGATTA_ASSIGN_OR_RETURN(const double mean, loss_of(read));
    sum += mean * own;
    weight += own;
    return absl::OkStatus();
  };
  for (int64_t first = 0; first < reader.rows();) {
    if (StopRequested()) return absl::CancelledError("interrupted");
    const std::vector<int64_t> rows =
        RowsToEvaluate(model, reader, first, batch);
    REGATTA_RETURN_IF_ERROR(add(rows, 1));
    // A batch of nothing but the filler gives its part, which is taken away.
    const int64_t fillers = std::ranges::count(rows, first) - 1;
    if (fillers > 0) {
      REGATTA_RETURN_IF_ERROR(
          add(std::vector<int64_t>(batch, first),
              -static_cast<double>(fillers) / static_cast<double>(batch)));
    }
    first += std::ssize(rows) - fillers;
  }
  weight = std::round(weight);
  return Evaluation{weight == 0 ? 0 : sum / weight, weight};
}

absl::StatusOr<Model> OpenEvalModel(const Model& model,
                                    const std::string& path) {
  REGATTA_ASSIGN_OR_RETURN(Model other, LoadModel(path));
  const auto differs = [&](std::string_view what) {
    return absl::InvalidArgumentError(
        absl::StrCat(other.program_path, " is not ", model.program_path,
                     " in eval mode: it has ", what));
  };
  if (!std::ranges::equal(other.inputs, model.inputs, {}, &ModelTensor::name,
                          &ModelTensor::name)) {
    return differs("other inputs");
  }
  for (const ModelTensor& weight : other.parameters) {
    const auto same = std::ranges::lower_bound(model.parameters, weight.name,
                                               {}, &ModelTensor::name);
    if (same == model.parameters.end() || same->name != weight.name ||
        same->type != weight.type) {
      return differs(absl::StrCat("a weight '", weight.name, "' of ",
                                  weight.type.ToString()));
    }
  }
  return other;
}

}  // namespace regatta
