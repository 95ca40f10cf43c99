#ifndef REGATTA_RUNTIME_SESSION_LOADED_MODEL_H_
#define REGATTA_RUNTIME_SESSION_LOADED_MODEL_H_

#include <string>

#include "absl/status/statusor.h"
#include "framework/io/model.h"
#include "framework/io/weights.h"

namespace regatta {

// A model that can run: all its ops are supported, and its weights are mapped.
class LoadedModel {
 public:
  static absl::StatusOr<LoadedModel> Open(const std::string& path);

  const Model& model() const { return model_; }

  // In the order of `model().parameters`. Their files may be rewritten, so ask
  // `weights().CheckUnchanged()` before trusting what was computed from them.
  const MappedWeights& weights() const { return weights_; }

  // See SampleFingerprint.
  const std::string& fingerprint() const { return fingerprint_; }

 private:
  Model model_;
  MappedWeights weights_;
  std::string fingerprint_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_LOADED_MODEL_H_
