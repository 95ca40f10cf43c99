#ifndef REGATTA_FRAMEWORK_IO_PEFT_NAMES_H_
#define REGATTA_FRAMEWORK_IO_PEFT_NAMES_H_

// How PEFT names the factors of LoRA: a layer's name, and then a suffix.

#include <string_view>

#include "absl/strings/strip.h"

namespace regatta {

inline constexpr std::string_view kLoraASuffix = ".lora_A.weight";
inline constexpr std::string_view kLoraBSuffix = ".lora_B.weight";

// A weight with a name such as "linear_0.w_0" is its own layer.
inline std::string_view LayerOf(std::string_view weight) {
  return absl::StripSuffix(weight, ".weight");
}

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_PEFT_NAMES_H_
