#include "ops/models/open_model.h"

namespace regatta::models {

absl::StatusOr<Model> OpenModel(const std::string& path) {
  return LoadModel(path);
}

}  // namespace regatta::models
