#include "runtime/session/batch_reader.h"

#include "absl/strings/str_cat.h"
#include "runtime/session/batch_shapes.h"

namespace regatta {

absl::StatusOr<std::unique_ptr<BatchReader>> OpenBatchReader(
    const Model& model, std::string_view loss, const Dataset& data,
    bool expects_others) {
  if (data.samples && data.samples->count == 0) {
    return absl::InvalidArgumentError(absl::StrCat(data.name, " has no rows"));
  }
  if (model.language && PredictsTokens(model, loss)) {
    return OpenTokenReader(*model.language, data, expects_others);
  }
  if (model.inputs.empty()) {
    return absl::InvalidArgumentError("the model has no inputs to train on");
  }
  return data.samples ? OpenSampleReader(model, loss, data)
                      : OpenArrayReader(model, loss, data);
}

}  // namespace regatta
