#include "runtime/session/inputs.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "framework/base/half.h"
#include "framework/base/status_macros.h"
#include "framework/base/suggest.h"
#include "framework/io/fit_array.h"
#include "ops/defs/example.h"
#include "ops/import/step_input.h"
#include "ops/passes/index_bounds.h"
#include "runtime/lower/allocate.h"

namespace regatta {
namespace {

void FillRandomly(Tensor& tensor, int64_t bound, ops::ExampleSource& random) {
  if (IsHalf(tensor.dtype())) {
    Tensor floats({DataType::kFloat32, tensor.shape()});
    FillRandomly(floats, bound, random);
    FloatsToHalves(tensor.dtype(), floats.data<float>(), tensor.num_elements(),
                   tensor.bytes());
    return;
  }
  constexpr int64_t kSteps = int64_t{1} << 23;
  const bool is_index = bound != ops::kUnbounded && bound > 0;
  VisitDataType(tensor.dtype(), [&]<typename T>(T) {
    std::generate_n(tensor.data<T>(), tensor.num_elements(), [&] {
      if (IsFloat(tensor.dtype()) && !is_index) {
        return static_cast<T>(
            static_cast<double>(random.Int(-kSteps, kSteps - 1)) / kSteps);
      }
      return static_cast<T>(random.Int(0, is_index ? bound - 1 : 1));
    });
  });
}

absl::Status MissingInputError(const ModelTensor& input, const Dataset& data) {
  std::vector<std::string_view> given;
  for (const auto& [name, array] : data.arrays) given.emplace_back(name);
  const std::string_view nearest = NearestName(input.name, given);
  return absl::InvalidArgumentError(absl::StrCat(
      "input '", input.name, "' (", input.type.ToString(), ") is missing",
      nearest.empty() ? ""
                      : absl::StrCat(" (is '", nearest, "' meant for it?)"),
      "; the names given are: ",
      given.empty() ? "none" : absl::StrJoin(given, ", ")));
}

absl::StatusOr<Tensor> ReadAs(const absl::StatusOr<ArrayRows>& array,
                              const TensorType& type) {
  REGATTA_RETURN_IF_ERROR(array.status());
  REGATTA_ASSIGN_OR_RETURN(const ArrayRows fitted, FitArray(*array, type));
  // The file's elements may be widened before they are converted, so a whole
  // array could take many times its final size.
  constexpr int64_t kBlockElements = 1 << 20;
  const int64_t elements = fitted.type.num_elements();
  if (array->stored_dtype.empty() || elements <= kBlockElements) {
    return fitted.read_all();
  }
  REGATTA_ASSIGN_OR_RETURN(Tensor whole, Allocate(fitted.type, "its elements"));
  const int64_t rows = fitted.type.shape[0];
  const int64_t step = std::max<int64_t>(1, kBlockElements / (elements / rows));
  std::byte* next = whole.bytes();
  for (int64_t first = 0; first < rows; first += step) {
    std::vector<int64_t> block(std::min(step, rows - first));
    std::iota(block.begin(), block.end(), first);
    REGATTA_ASSIGN_OR_RETURN(const Tensor part, fitted.read(block));
    next = std::copy_n(part.bytes(), part.byte_size(), next);
  }
  return whole;
}

std::vector<ModelTensor> InputsGivenBy(const Model& model,
                                       const Dataset& data) {
  std::vector<ModelTensor> inputs = model.inputs;
  for (const ModelTensor& input : model.optional_inputs) {
    if (data.arrays.contains(input.name)) inputs.push_back(input);
  }
  return inputs;
}

// A misspelt mask would otherwise be left out without a sign.
absl::Status CheckOptionalNames(const Model& model, const Dataset& data) {
  for (const auto& [name, array] : data.arrays) {
    for (const ModelTensor& input : model.optional_inputs) {
      if (data.arrays.contains(input.name) ||
          NearestName(name, {input.name}).empty()) {
        continue;
      }
      return absl::InvalidArgumentError(
          absl::StrCat(data.name, ": the model has no input '", name,
                       "' (did you mean '", input.name, "'?)"));
    }
  }
  return absl::OkStatus();
}

// Import would refuse these too, but cannot name the file.
absl::Status CheckTokenShape(const Language& language, const Dataset& data,
                             const Shape& shape, const Shape& tokens) {
  if (shape != tokens) {
    return absl::InvalidArgumentError(
        absl::StrCat("its shape is ", ShapeToString(shape), ", but '",
                     kInputIds, "' has ", ShapeToString(tokens)));
  }
  if (NumElements(shape) == 0) {
    return absl::InvalidArgumentError("it has no tokens");
  }
  const int64_t most = language.position_limit.value_or(shape[1]);
  if (shape[1] <= most || data.arrays.contains(kPositionIds)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("its rows have ", shape[1], " tokens, but the model takes ",
                   most, " at most"));
}

// `input` is int64 [batch, sequence].
absl::Status CheckTokenValues(const Language& language, std::string_view name,
                              const Tensor& input) {
  // Padding may well be at position -1, which rotary angles allow.
  if (name == kPositionIds && !language.position_limit) return absl::OkStatus();
  const int64_t limit = name == kInputIds      ? language.vocabulary
                        : name == kPositionIds ? *language.position_limit
                                               : 2;
  const std::vector<int64_t> values = input.ToInts();
  const auto bad = std::ranges::find_if(
      values, [&](int64_t value) { return value < 0 || value >= limit; });
  if (bad == values.end()) return absl::OkStatus();
  const int64_t index = bad - values.begin();
  const int64_t length = input.shape()[1];
  return absl::InvalidArgumentError(
      absl::StrCat("row ", index / length, " has ", *bad, " in column ",
                   index % length, ", which is out of range: ",
                   name == kInputIds      ? "tokens"
                   : name == kPositionIds ? "positions"
                                          : "a mask's values",
                   " go from 0 to ", limit - 1));
}

}  // namespace

absl::StatusOr<ops::InputShapes> ParseInputShapes(std::string_view text) {
  ops::InputShapes shapes;
  for (std::string_view entry :
       absl::StrSplit(text, absl::ByAnyChar(",;"), absl::SkipWhitespace())) {
    const size_t equals = entry.rfind('=');
    if (equals == std::string_view::npos) {
      return absl::InvalidArgumentError(
          absl::StrCat("'", entry, "' is not NAME=SHAPE, such as ids=8x128"));
    }
    const std::string name(absl::StripAsciiWhitespace(entry.substr(0, equals)));
    if (shapes.contains(name)) {
      return absl::InvalidArgumentError(
          absl::StrCat("'", name, "' is given twice"));
    }
    REGATTA_ASSIGN_OR_RETURN(shapes[name],
                             ParseShape(entry.substr(equals + 1)));
  }
  return shapes;
}

absl::StatusOr<std::vector<Tensor>> MatchInputs(const Model& model,
                                                const Dataset& data) {
  std::vector<std::string> names;
  for (const ModelTensor& input : model.inputs) names.push_back(input.name);
  REGATTA_RETURN_IF_ERROR(CheckHasEnoughArrays(data, names));
  REGATTA_RETURN_IF_ERROR(CheckOptionalNames(model, data));
  std::vector<Tensor> inputs;
  for (const ModelTensor& input : InputsGivenBy(model, data)) {
    const absl::StatusOr<ArrayRows>* array = data.Find(input.name);
    if (array == nullptr)
      return Annotate(MissingInputError(input, data), data.name);
    const absl::StatusOr<Tensor> tensor = ReadAs(*array, input.type);
    absl::Status status = tensor.status();
    if (status.ok()) inputs.push_back(*tensor);
    if (status.ok() && model.language) {
      status = CheckTokenShape(*model.language, data, tensor->shape(),
                               inputs[0].shape());
      status.Update(CheckTokenValues(*model.language, input.name, *tensor));
    }
    REGATTA_RETURN_IF_ERROR(Annotate(
        status, absl::StrCat(data.name, ": input '", input.name, "'")));
  }
  return inputs;
}

ops::InputShapes ShapesOf(const Model& model, absl::Span<const Tensor> inputs,
                          const Dataset& data) {
  const std::vector<ModelTensor> given = InputsGivenBy(model, data);
  ops::InputShapes shapes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    shapes[given[i].name] = inputs[i].shape();
  }
  return shapes;
}

std::vector<int64_t> PrologueBounds(const Microbatches& batches) {
  std::vector<int64_t> bounds = ops::IndexBounds(batches.prologue);
  const ir::Function& function = batches.module.function;
  const std::vector<int64_t> later = ops::IndexBounds(function);
  for (size_t i = 0; i < batches.inputs.size(); ++i) {
    int64_t& bound =
        bounds[batches.prologue.outputs[batches.inputs[i].source].value];
    bound = std::min(bound, later[function.inputs[i].value]);
  }
  return bounds;
}

absl::StatusOr<std::vector<Tensor>> RandomInputs(const StepPlan& plan,
                                                 uint64_t seed) {
  const ir::Function& function = plan.batches.prologue;
  const std::vector<int64_t> bounds = PrologueBounds(plan.batches);
  ops::ExampleSource random(seed);
  std::vector<Tensor> inputs;
  for (const ir::Binding& input : function.inputs) {
    if (input.name == ops::kStepInput) continue;
    const TensorType& type = function.TypeOf(input.value);
    if (!HasArithmetic(type.dtype)) {
      return absl::UnimplementedError(absl::StrCat(
          "cannot draw input '", input.name, "' of type ", type.ToString()));
    }
    REGATTA_ASSIGN_OR_RETURN(
        inputs.emplace_back(),
        Allocate(type, absl::StrCat("input '", input.name, "'")));
    FillRandomly(inputs.back(), bounds[input.value], random);
  }
  return inputs;
}

}  // namespace regatta
