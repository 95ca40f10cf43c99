#ifndef REGATTA_OPS_MODELS_CONFIG_H_
#define REGATTA_OPS_MODELS_CONFIG_H_

#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "framework/base/data_type.h"
#include "framework/io/model.h"
#include "ops/models/architecture.h"

namespace regatta::models {

// What a config.json means to `transformers`.
struct Config {
  Architecture architecture;
  Language language;                    // Without its folder.
  DataType dtype = DataType::kFloat32;  // Of the saved weights.
};

// Errors name the key.
absl::StatusOr<Config> ParseConfig(std::string_view bytes);

// The tokens that a generation_config.json names replace the config's.
absl::Status ApplyGenerationConfig(std::string_view bytes, Language& language);

}  // namespace regatta::models

#endif  // REGATTA_OPS_MODELS_CONFIG_H_
