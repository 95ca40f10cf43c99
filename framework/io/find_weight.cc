#include "framework/io/find_weight.h"

#include <algorithm>

namespace regatta {

const ModelTensor* FindWeight(absl::Span<const ModelTensor> weights,
                              std::string_view name) {
  const auto* found = std::ranges::partition_point(
      weights, [&](const ModelTensor& weight) { return weight.name < name; });
  return found != weights.end() && found->name == name ? found : nullptr;
}

const ModelTensor* TiedTable(const Model& model) {
  if (!model.language || FindWeight(model.parameters, kHeadWeight) != nullptr) {
    return nullptr;
  }
  const ModelTensor* table =
      FindWeight(model.parameters, "model.embed_tokens.weight");
  return table != nullptr
             ? table
             : FindWeight(model.parameters, "transformer.wte.weight");
}

const ModelTensor* FindBaseWeight(const Model& model, std::string_view name) {
  const ModelTensor* weight = FindWeight(model.parameters, name);
  return weight == nullptr && name == kHeadWeight ? TiedTable(model) : weight;
}

}  // namespace regatta
