#ifndef REGATTA_RUNTIME_CUDA_LOADED_STEP_H_
#define REGATTA_RUNTIME_CUDA_LOADED_STEP_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/partition/rank_program.h"
#include "runtime/cpu/executable.h"
#include "runtime/cpu/load_weights.h"
#include "runtime/cuda/program.h"
#include "runtime/cuda/rank_gpu.h"
#include "runtime/device/device.h"

namespace regatta::cuda {

// A rank's program on its GPU, with its weights. These are folded on the host,
// one at a time, and then copied.
class LoadedStep final : public DeviceProgram {
 public:
  // Without `options.caller_buffers`, it keeps room for its inputs and outputs
  // in the arena.
  static absl::StatusOr<std::unique_ptr<LoadedStep>> Create(
      RankProgram program, const ProcessMesh& mesh,
      const ParameterLoader& parameters, RankGpu& gpu,
      const ExecutableOptions& options);
  explicit LoadedStep(RankGpu& gpu) : gpu_(gpu) {}

  absl::Status Run(absl::Span<const std::byte* const> inputs,
                   absl::Span<std::byte* const> outputs) override;

  Program& program() { return *program_; }
  int64_t arena_bytes() const { return arena_bytes_; }

  // That room: for the inputs, and then the outputs.
  std::vector<std::byte*> OwnBuffers() const;

 private:
  absl::Status Load(ir::Function load, absl::Span<const ReshardStep> steps,
                    const ProcessMesh& mesh, const ParameterLoader& parameters,
                    const ExecutableOptions& options);

  RankGpu& gpu_;
  LoadedWeights weights_;  // Their tensors lie in the GPU's memory.
  std::unique_ptr<Program> program_;
  std::vector<int64_t> own_offsets_;
  int64_t arena_bytes_ = 0;
};

}  // namespace regatta::cuda

#endif  // REGATTA_RUNTIME_CUDA_LOADED_STEP_H_
