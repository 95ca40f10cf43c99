#ifndef REGATTA_RUNTIME_CPU_EXECUTABLE_H_
#define REGATTA_RUNTIME_CPU_EXECUTABLE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/partition/rank_program.h"
#include "framework/base/tensor.h"
#include "ir/core/function.h"
#include "runtime/lower/caller_buffers.h"
#include "runtime/lower/profile.h"

namespace regatta {

class Communicator;

// The memory of one model on one rank: its folded and packed weights, and one
// arena. Executables for other input sizes may share it if each parameter name
// means the same shard to all, and if they are created and run one at a time. A
// weight is freed with the last Executable that reads it.
class Workspace;
std::shared_ptr<Workspace> NewWorkspace();

// This rank's shard of `function.parameters[index]`, which may be unaligned.
// Called during `Create` only, perhaps twice for one index. The tensor is kept
// only if a kernel reads it as it is, so one that owns its own mapping of the
// file costs no memory once it is packed.
using ParameterLoader = std::function<absl::StatusOr<Tensor>(int index)>;

struct ExecutableOptions {
  int threads = 1;

  // If false, each core op is one kernel: nothing is rewritten or fused.
  bool fuse = true;

  // Whether `Run` fills in `profile()`'s times.
  bool profile = false;

  // If null, the Executable has its own.
  std::shared_ptr<Workspace> workspace;

  // Sees each value of the rank's function as `Run` computes it, after inputs,
  // parameters and constants. The tensor is valid only during the call. With an
  // observer nothing is fused, and nothing is computed at load.
  std::function<void(ir::ValueId, const Tensor&)> observer;

  // Sees the function after each pass of `Create`.
  std::function<void(std::string_view pass, const ir::Function&)> dump;

  // If set, the Executable is run by `RunInPlace`, and not by `Run`.
  std::optional<CallerBuffers> caller_buffers;
};

// Whether `inputs` have the number and the types that `function` takes.
absl::Status CheckInputs(const ir::Function& function,
                         absl::Span<const Tensor> inputs);

// One rank's program, ready to run: its kernels, in a fixed order, on buffers
// at fixed places in one arena.
class Executable {
 public:
  // Every rank of `mesh` creates and runs its own at the same time.
  // `communicator` must outlive the result.
  static absl::StatusOr<std::unique_ptr<Executable>> Create(
      RankProgram program, const ProcessMesh& mesh,
      const ParameterLoader& parameters, Communicator& communicator,
      const ExecutableOptions& options = {});

  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  ~Executable();

  // Runs one step on this rank's shards of the inputs. The outputs are views of
  // the workspace, which the next `Run` there overwrites: clone what you keep.
  // After a failure, other ranks may be left waiting for this one.
  absl::StatusOr<std::vector<Tensor>> Run(absl::Span<const Tensor> inputs);

  // The same on the caller's memory, with one address for each input and
  // output.
  absl::Status RunInPlace(absl::Span<const std::byte* const> inputs,
                          absl::Span<std::byte* const> outputs);

  // Inputs, outputs, intermediate values and the kernels' scratch.
  int64_t arena_bytes() const;

  // The size of this rank's shards of the parameters.
  int64_t parameter_bytes() const;

  // What is kept of parameters and constants, once folded and packed.
  int64_t weight_bytes() const;

  // The tasks, in the order in which they run. Empty unless profiling.
  absl::Span<const TaskProfile> profile() const;

 private:
  struct State;
  explicit Executable(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_CPU_EXECUTABLE_H_
