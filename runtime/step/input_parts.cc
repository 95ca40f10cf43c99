#include "runtime/step/input_parts.h"

#include "absl/strings/str_cat.h"
#include "ops/import/step_input.h"

namespace regatta {

absl::StatusOr<std::vector<Tensor>> WithStep(const ir::Function& prologue,
                                             absl::Span<const Tensor> batch,
                                             int64_t step, bool are_shards) {
  std::vector<Tensor> all;
  for (const ir::Binding& input : prologue.inputs) {
    const TensorType& type = prologue.TypeOf(input.value);
    if (input.name == ops::kStepInput) {
      all.push_back(Tensor::FromInts(type, {step}));
      continue;
    }
    if (batch.empty() || (!are_shards && batch[0].type() != type)) {
      return absl::InvalidArgumentError(
          absl::StrCat("input '", input.name, "' must be ", type.ToString()));
    }
    all.push_back(batch[0]);
    batch.remove_prefix(1);
  }
  return all;
}

std::vector<Tensor> CutParts(absl::Span<const Tensor> sources,
                             absl::Span<const InputPart> parts) {
  std::vector<Tensor> cut;
  cut.reserve(parts.size());
  for (const auto& [source, selection] : parts) {
    const Tensor& whole = sources[source];
    cut.push_back(SelectionShape(selection) == whole.shape()
                      ? whole
                      : Select(whole, selection));
  }
  return cut;
}

}  // namespace regatta
