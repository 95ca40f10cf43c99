#ifndef REGATTA_RUNTIME_CHECKPOINT_WRITER_H_
#define REGATTA_RUNTIME_CHECKPOINT_WRITER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/layout/process_mesh.h"
#include "framework/base/tensor.h"
#include "ops/collective/communicator.h"
#include "runtime/checkpoint/manifest.h"

namespace regatta {

// A tensor as the ranks hold it.
struct HeldTensor {
  std::string parameter;
  std::string slot;
  DataType dtype = DataType::kFloat32;
  Layout layout;                   // Not partial.
  std::vector<int64_t> positions;  // Of the mesh, where it has shards.
};

// An error that names `what` if a float is infinite or NaN.
absl::Status CheckFinite(const Tensor& tensor, std::string_view what);

// Fills the existing folder `checkpoint`. Every rank of `world` calls it with
// the same arguments, but for `shard`, which gives its own of `tensors[index]`.
// Each element is written once, and the ranks that hold it take turns.
absl::Status WriteCheckpoint(
    const std::string& checkpoint, const RunRecord& run,
    absl::Span<const HeldTensor> tensors, const ProcessMesh& mesh,
    absl::FunctionRef<absl::StatusOr<Tensor>(size_t index)> shard,
    Communicator& world);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_CHECKPOINT_WRITER_H_
