#ifndef REGATTA_RUNTIME_SESSION_SAVED_WEIGHTS_H_
#define REGATTA_RUNTIME_SESSION_SAVED_WEIGHTS_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "framework/base/tensor.h"
#include "framework/io/weights.h"
#include "ir/core/module.h"

namespace regatta {

// The weights that training leaves alone, as they were when it began. An export
// needs them at the end, when the model may have been saved again. The ranks
// hold most of them exactly; the others, which a step does not read or reads in
// a lower precision, are copied to a temporary file if a disk has room.
class SavedWeights {
 public:
  SavedWeights() = default;
  SavedWeights(MappedWeights weights, const ir::Module& module);

  // A copy. It fails if there is only the model's file, and that has changed.
  absl::StatusOr<Tensor> Read(const std::string& name) const;

  bool IsOnRanks(const std::string& name) const {
    return on_ranks_.contains(name);
  }

 private:
  MappedWeights weights_;
  absl::flat_hash_set<std::string> on_ranks_;
  std::shared_ptr<const MappedFile> copies_;
  absl::flat_hash_map<std::string, int64_t> offsets_;  // In `copies_`.
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_SAVED_WEIGHTS_H_
