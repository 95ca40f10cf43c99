#ifndef REGATTA_RUNTIME_SESSION_LOADED_MODEL_H_
#define REGATTA_RUNTIME_SESSION_LOADED_MODEL_H_

#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "framework/base/tensor.h"
#include "framework/io/model.h"
#include "ir/core/function.h"
#include "runtime/executor/executable.h"

namespace regatta {

// A model that can run: all its ops are supported, and its weights are mapped.
class LoadedModel {
 public:
  static absl::StatusOr<LoadedModel> Open(const std::string& path);

  const Model& model() const { return model_; }

  // Covers the program, and both ends and the middle of each weight. That tells
  // checkpoints apart without making each rank read the others' shards.
  const std::string& fingerprint() const { return fingerprint_; }

  // Gives the whole parameters of `function`. Both it and this must outlive the
  // result.
  ParameterLoader ParametersOf(const ir::Function& function) const;

 private:
  Model model_;
  absl::flat_hash_map<std::string, Tensor> weights_;
  std::string fingerprint_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_LOADED_MODEL_H_
