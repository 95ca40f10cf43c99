#include "runtime/session/loaded_model.h"

#include "framework/base/status_macros.h"
#include "ops/import/import.h"
#include "ops/models/open_model.h"
#include "runtime/ranks/model_weights.h"

namespace regatta {

absl::StatusOr<LoadedModel> LoadedModel::Open(const std::string& path) {
  LoadedModel loaded;
  REGATTA_ASSIGN_OR_RETURN(loaded.model_, models::OpenModel(path));
  REGATTA_RETURN_IF_ERROR(
      Annotate(ops::CheckSupported(ops::UnsupportedOps(loaded.model_)),
               loaded.model_.program_path));
  REGATTA_ASSIGN_OR_RETURN(loaded.weights_, MappedWeights::Open(loaded.model_));
  loaded.fingerprint_ = SampleFingerprint(loaded.model_, loaded.weights_);
  return loaded;
}

}  // namespace regatta
