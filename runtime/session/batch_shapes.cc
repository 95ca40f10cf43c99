#include "runtime/session/batch_shapes.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/io/fit_array.h"
#include "ops/autodiff/import_loss.h"

namespace regatta {
namespace {

constexpr int64_t kDefaultBatch = 32;

}  // namespace

bool PredictsTokens(const Model& model, std::string_view loss) {
  return model.language && absl::StripAsciiWhitespace(loss).empty();
}

std::string LabelsOf(const Model& model, std::string_view loss) {
  if (PredictsTokens(model, loss)) return ops::kLabels;
  // The labels come last in "KIND:OUTPUT,LABELS".
  const size_t comma = loss.rfind(',');
  if (comma == std::string_view::npos || loss.find(':') > comma) return "";
  return std::string(absl::StripAsciiWhitespace(loss.substr(comma + 1)));
}

std::vector<std::string> InputNames(
    const Model& model, std::string_view loss,
    absl::FunctionRef<bool(const std::string&)> has) {
  std::vector<std::string> names;
  names.reserve(model.inputs.size());
  for (const ModelTensor& input : model.inputs) names.push_back(input.name);
  for (const ModelTensor& input : model.optional_inputs) {
    if (has(input.name)) names.push_back(input.name);
  }
  const std::string labels = LabelsOf(model, loss);
  if (!labels.empty() && std::ranges::count(names, labels) == 0) {
    names.push_back(labels);
  }
  return names;
}

const ModelTensor* FindInput(const Model& model, std::string_view name) {
  for (const auto* inputs : {&model.inputs, &model.optional_inputs}) {
    const auto found = std::ranges::find(*inputs, name, &ModelTensor::name);
    if (found != inputs->end()) return &*found;
  }
  return nullptr;
}

int64_t SavedBatch(const Model& model) {
  for (const ModelTensor& input : model.inputs) {
    if (input.type.rank() > 0 && input.type.shape[0] > 0) {
      return input.type.shape[0];
    }
  }
  return 0;
}

absl::StatusOr<int64_t> ChooseBatch(const Model& model, int64_t asked,
                                    int64_t rows) {
  if (asked < 0)
    return absl::InvalidArgumentError("the batch cannot be negative");
  for (const ModelTensor& input : model.inputs) {
    if (input.type.rank() == 0 || input.type.shape[0] <= 0) continue;
    const int64_t saved = input.type.shape[0];
    if (asked == 0 || asked == saved) return saved;
    return absl::InvalidArgumentError(absl::StrCat(
        "the batch must be ", saved, ", not ", asked, ", because input '",
        input.name, "' was saved as ", input.type.ToString(),
        "; to allow any batch, save the model with None as the first size"));
  }
  return asked > 0 ? asked : std::min(rows, kDefaultBatch);
}

absl::StatusOr<ops::InputShapes> BatchShapes(const Model& model,
                                             const Dataset& data,
                                             std::string_view loss,
                                             int64_t batch) {
  const std::vector<std::string> names = InputNames(
      model, loss,
      [&](const std::string& name) { return data.arrays.contains(name); });
  REGATTA_RETURN_IF_ERROR(CheckHasEnoughArrays(data, names));
  ops::InputShapes shapes;
  for (const std::string& name : names) {
    REGATTA_ASSIGN_OR_RETURN(const ArrayRows* array, FindArray(data, name));
    Shape& shape = shapes[name] = array->type.shape;
    REGATTA_ASSIGN_OR_RETURN(batch, ChooseBatch(model, batch, shape[0]));
    shape[0] = batch;
    REGATTA_RETURN_IF_ERROR(
        Annotate(CheckShape(shape), absl::StrCat("a batch of '", name, "'")));
  }
  for (const ModelTensor& input : model.inputs) {
    Shape& shape = shapes[input.name];
    // A scalar has no rows.
    if (input.type.rank() > 0) shape = FitShape(shape, input.type.shape);
  }
  return shapes;
}

}  // namespace regatta
