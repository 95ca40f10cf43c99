#ifndef REGATTA_FRAMEWORK_IO_FIND_WEIGHT_H_
#define REGATTA_FRAMEWORK_IO_FIND_WEIGHT_H_

#include <string_view>

#include "absl/types/span.h"
#include "framework/io/model.h"

namespace regatta {

// A language model's head. A model that ties it has no weight of this name.
inline constexpr char kHeadWeight[] = "lm_head.weight";

// `weights` are sorted by name. Null if none has that one.
const ModelTensor* FindWeight(absl::Span<const ModelTensor> weights,
                              std::string_view name);

// The table of tokens, if a language model's head is tied to it. Else null.
const ModelTensor* TiedTable(const Model& model);

// One of the model's weights, where a tied head's name gives the table.
const ModelTensor* FindBaseWeight(const Model& model, std::string_view name);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_FIND_WEIGHT_H_
