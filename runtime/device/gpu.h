#ifndef REGATTA_RUNTIME_DEVICE_GPU_H_
#define REGATTA_RUNTIME_DEVICE_GPU_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/partition/rank_program.h"
#include "framework/base/tensor.h"
#include "runtime/cpu/executable.h"
#include "runtime/device/device.h"
#include "runtime/lower/profile.h"

namespace regatta {

// What a session needs of an Executable, on either kind of device. Inputs and
// outputs are in the host's memory.
class RankExecutable {
 public:
  virtual ~RankExecutable() = default;

  virtual absl::StatusOr<std::vector<Tensor>> Run(
      absl::Span<const Tensor> inputs) = 0;
  virtual int64_t arena_bytes() const = 0;
  virtual int64_t parameter_bytes() const = 0;
  virtual absl::Span<const TaskProfile> profile() const = 0;

  // The part of the last run that went on copying to and from the device.
  virtual double copy_seconds() const { return 0; }
};

// One rank's GPU.
class Gpu : public Device {
 public:
  // As Executable::Create, by every rank. The GPU outlives the result, and
  // `options.workspace` is one that only this GPU uses.
  virtual absl::StatusOr<std::unique_ptr<RankExecutable>> Load(
      RankProgram program, const ProcessMesh& mesh,
      const ParameterLoader& parameters, const ExecutableOptions& options) = 0;
};

struct GpuOptions {
  int threads = 1;   // For what `Compile` folds on the host.
  bool fuse = true;  // For `Compile`.
  double timeout_seconds = 600;
  bool may_pipeline = false;  // Whether its communicator may be connected.
};

// Fails, and says how to get it, if this build has no CUDA.
absl::Status RequireGpuSupport();

// Every rank of `world`, which outlives the result, calls this.
absl::StatusOr<std::unique_ptr<Gpu>> OpenGpu(Communicator& world,
                                             const GpuOptions& options);

// A binary gets GPU support by linking a library that calls this at startup.
using GpuOpener = absl::StatusOr<std::unique_ptr<Gpu>> (*)(Communicator&,
                                                           const GpuOptions&);
bool RegisterGpuOpener(GpuOpener opener);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_DEVICE_GPU_H_
