#ifndef REGATTA_RUNTIME_STEP_BOUND_PROGRAMS_H_
#define REGATTA_RUNTIME_STEP_BOUND_PROGRAMS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/partition/tasks/actions.h"
#include "auto_parallel/partition/tasks/task_program.h"
#include "auto_parallel/partition/tasks/update_program.h"
#include "runtime/device/device.h"
#include "runtime/step/step_memory.h"

namespace regatta {

// A program with the places of its inputs and outputs.
struct BoundProgram {
  // `block` is the one that StepMemory lays out. This comes before Run.
  void Place(std::byte* block);

  absl::Status Run() const {
    return outputs.empty() ? absl::OkStatus()
                           : program->Run({}, inputs, outputs).status();
  }

  std::shared_ptr<DeviceProgram> program;
  std::vector<int64_t> input_offsets;
  std::vector<int64_t> output_offsets;
  std::vector<const std::byte*> inputs;
  std::vector<std::byte*> outputs;
};

// Compiles a rank's programs, each once for all microbatches. The ranks of a
// stage make the same calls.
class ProgramBinder {
 public:
  // `mesh` is the stage's.
  ProgramBinder(const StepLayout& layout, const StepMemory& memory,
                ProcessMesh mesh, int64_t position, Device& device)
      : layout_(layout),
        memory_(memory),
        mesh_(std::move(mesh)),
        position_(position),
        device_(device) {}

  absl::StatusOr<BoundProgram> Bind(const Action& run, int64_t microbatches);
  absl::StatusOr<BoundProgram> Bind(StateProgram state);

 private:
  absl::Status Compile(RankProgram program, BoundProgram& bound);

  const StepLayout& layout_;
  const StepMemory& memory_;
  ProcessMesh mesh_;
  int64_t position_;
  Device& device_;
  std::map<std::pair<int, TaskVariant>, std::shared_ptr<DeviceProgram>> tasks_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_STEP_BOUND_PROGRAMS_H_
