#ifndef REGATTA_OPS_MODELS_OPEN_MODEL_H_
#define REGATTA_OPS_MODELS_OPEN_MODEL_H_

#include <string>

#include "absl/status/statusor.h"
#include "framework/io/model.h"

namespace regatta::models {

// Opens what LoadModel does, or builds the language model of a config.json or
// its folder. A folder that has both holds the saved program.
absl::StatusOr<Model> OpenModel(const std::string& path);

}  // namespace regatta::models

#endif  // REGATTA_OPS_MODELS_OPEN_MODEL_H_
