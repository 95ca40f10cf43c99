#ifndef REGATTA_RUNTIME_SESSION_LOADED_MODEL_H_
#define REGATTA_RUNTIME_SESSION_LOADED_MODEL_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "framework/base/tensor.h"
#include "framework/io/model.h"
#include "framework/io/weights.h"
#include "ir/core/function.h"
#include "runtime/device/device.h"

namespace regatta {

// A model that can run: all its ops are supported, and its weights are mapped.
class LoadedModel {
 public:
  static absl::StatusOr<LoadedModel> Open(const std::string& path);

  const Model& model() const { return model_; }

  // In the order of `model().parameters`. Their files may be rewritten, so ask
  // `weights().CheckUnchanged()` before trusting what was computed from them.
  const MappedWeights& weights() const { return weights_; }

  // Covers the program, and both ends and the middle of each weight. That tells
  // most models apart at once; OpenOnRanks makes sure.
  const std::string& fingerprint() const { return fingerprint_; }

  // Also covers which files the weights are in, and when those were written.
  std::string FingerprintWithFiles() const;

  // Gives the whole parameters of `function`. Both it and this must outlive the
  // result.
  ParameterLoader ParametersOf(const ir::Function& function) const;

 private:
  Model model_;
  MappedWeights weights_;
  std::string fingerprint_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_LOADED_MODEL_H_
