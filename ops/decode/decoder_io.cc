#include "ops/decode/decoder_io.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "ops/decode/decode_step.h"
#include "ops/defs/cache.h"
#include "ops/import/step_input.h"
#include "ops/passes/simplify.h"

namespace regatta::ops {
namespace {

absl::Status Refused(std::string_view cause) {
  return absl::InvalidArgumentError(cause);
}

// The one that has `name`, or else the first that `fits`.
const ModelTensor* Choose(const std::vector<ModelTensor>& tensors,
                          std::string_view name,
                          bool (*fits)(const ModelTensor&)) {
  const ModelTensor* chosen = nullptr;
  for (const ModelTensor& tensor : tensors) {
    if (fits(tensor) && (chosen == nullptr || tensor.name == name)) {
      chosen = &tensor;
    }
  }
  return chosen;
}

bool CanBeTokens(const ModelTensor& input) {
  const DataType dtype = input.type.dtype;
  return (dtype == DataType::kInt64 || dtype == DataType::kInt32) &&
         input.type.rank() == 2 && input.name != kAttentionMask &&
         input.name != kPositionIds;
}

bool CanBeLogits(const ModelTensor& output) {
  return IsFloat(output.type.dtype) && output.type.rank() == 3;
}

// Ops that give what a mask or the positions are for rows without padding.
void DefineAsUnpadded(const ir::Binding& input, ir::Function& function) {
  const TensorType type = function.TypeOf(input.value);
  std::vector<double> row(type.shape[1], 1);
  if (input.name == kPositionIds) std::iota(row.begin(), row.end(), 0);
  const Tensor constant =
      Tensor::FromDoubles({type.dtype, {type.shape[1]}}, row);
  const ir::ValueId value = function.AddValue(constant.type());
  function.ops.insert(
      function.ops.begin(),
      {{"constant", {}, {value}, {{"value", constant}}},
       {"broadcast", {value}, {input.value}, {{"shape", type.shape}}}});
}

}  // namespace

absl::StatusOr<DecoderIo> FindDecoderIo(const Model& model) {
  const ModelTensor* tokens = Choose(model.inputs, kInputIds, CanBeTokens);
  if (tokens == nullptr) {
    return Refused(absl::StrCat(
        model.program_path,
        " cannot generate: no input is integers [batch, sequence]"));
  }
  const ModelTensor* logits = Choose(model.outputs, kLogits, CanBeLogits);
  if (logits == nullptr) {
    return Refused(absl::StrCat(
        model.program_path,
        " cannot generate: no output is logits [batch, sequence, vocabulary]"));
  }
  return DecoderIo{*tokens, *logits};
}

absl::StatusOr<ir::Module> ImportDecoder(const Model& model, int64_t rows,
                                         int64_t positions,
                                         const ImportOptions& options) {
  REGATTA_ASSIGN_OR_RETURN(const DecoderIo io, FindDecoderIo(model));
  // Other inputs, such as labels, are taken to have the tokens' sizes.
  const Shape tokens = {rows, positions};
  InputShapes shapes;
  for (const ModelTensor& input : model.inputs) {
    Shape& shape = shapes[input.name] = input.type.shape;
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      if (shape[dim] == kUnknownSize) shape[dim] = dim == 0 ? rows : positions;
    }
  }
  shapes[io.tokens.name] = tokens;
  REGATTA_ASSIGN_OR_RETURN(Segment segment,
                           ImportFirstSegment(model, shapes, options));
  ir::Function& function = segment.module.function;
  if (segment.rest != nullptr) {
    const int producer = function.Producers()[function.outputs[0].value];
    return Refused(absl::StrCat(
        producer < 0 ? "an input" : ir::DescribeOp(function.ops[producer]),
        ": it makes sizes or branches depend on the data"));
  }
  if (std::ssize(function.outputs) > segment.module.num_results) {
    return Refused(absl::StrCat("it writes the buffer '",
                                function.outputs.back().name, "'"));
  }
  const auto logits =
      std::ranges::find(model.outputs, io.logits.name, &ModelTensor::name);
  function.outputs = {function.outputs[logits - model.outputs.begin()]};
  RemoveDeadCode(function);

  const std::vector<int> uses = function.UseCounts();
  for (ir::Binding& input : std::exchange(function.inputs, {})) {
    if (input.name == io.tokens.name) {
      function.inputs.push_back(std::move(input));
    } else if (uses[input.value] == 0) {
      std::erase_if(function.activations, [&](const ir::Binding& activation) {
        return activation.value == input.value;
      });
    } else if (input.name == kStepInput) {
      return Refused("its logits are random; save it after .eval()");
    } else if ((input.name == kAttentionMask || input.name == kPositionIds) &&
               function.TypeOf(input.value).shape == tokens) {
      DefineAsUnpadded(input, function);
    } else {
      return Refused(absl::StrCat("its logits need the input '", input.name,
                                  "' besides '", io.tokens.name, "'; only an ",
                                  kAttentionMask, " and ", kPositionIds,
                                  " of the same shape can be filled in"));
    }
  }
  return ir::Module{std::move(function)};
}

InputShapes DecodeShapes(const DecoderIo& io, int64_t rows, int64_t count) {
  return {{io.tokens.name, {rows, count}},
          {std::string(kPositionsInput), {rows, count}},
          {std::string(kLastInput), {rows, 1}}};
}

}  // namespace regatta::ops
