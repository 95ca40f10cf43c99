#ifndef REGATTA_AUTO_PARALLEL_STEP_STEP_REQUEST_H_
#define REGATTA_AUTO_PARALLEL_STEP_STEP_REQUEST_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/propagate/pins.h"

namespace regatta {

enum class Recompute : uint8_t {
  kNone,       // Only the ops that are annotated `is_recompute`.
  kSelective,  // Also what lies between two products of activations.
  kFull,       // Everything but the values at the layers' boundaries.
};

// What a user or a plan file has decided about a step's plan. The search
// chooses what is not set. Propagation takes it to be no pipeline, ZeRO or
// recomputation, and one microbatch.
struct StepRequest {
  ProcessMesh mesh;       // Only the search can do without one.
  std::vector<Pin> pins;  // They need a mesh, and may not use the stage axis.

  // Empty for no pipeline; a name needs a mesh.
  std::optional<std::string> stage_axis;
  std::optional<int> interleave;  // Chunks for each stage.

  // The activation that ends each chunk but the last. They need a stage axis.
  std::vector<std::string> chunk_ends;

  std::optional<int64_t> microbatches;
  bool allow_batch_statistics = false;  // See SplitBatch.

  // Only for training.
  std::optional<int> zero;
  std::optional<Recompute> recompute;
};

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_STEP_STEP_REQUEST_H_
