#ifndef REGATTA_RUNTIME_CPU_SCHEDULE_H_
#define REGATTA_RUNTIME_CPU_SCHEDULE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "ir/analysis/caller_buffers.h"
#include "ir/core/function.h"
#include "ops/cpu/kernel.h"
#include "runtime/lower/profile.h"

namespace regatta {

// Makes the kernel for `op` of `function`. `is_weight` says, for each operand,
// whether the kernel may ask for it to be packed.
using KernelFactory =
    absl::FunctionRef<absl::StatusOr<std::unique_ptr<cpu::Kernel>>(
        const ir::Function& function, const ir::Op& op,
        absl::Span<const bool> is_weight)>;

// A form in which a schedule reads one of its function's parameters.
struct WeightRequest {
  int parameter = 0;
  std::optional<cpu::Packing> packing;
  bool may_be_unaligned = false;
};

struct ScheduleOptions {
  bool profile = false;
  std::function<void(ir::ValueId, const Tensor&)> observer;

  // Called after each kernel that runs while a collective is in flight.
  std::function<void()> advance;

  ir::CallerBuffers caller;
};

// A function's ops, in its order, as kernels on buffers at fixed offsets. It
// owns no memory for them, so one can run in the scratch of another's kernel.
//
// Create it, meet its weight requests, and bind it. Then, for each step, fill
// `inputs()`, which the step may overwrite, run, and read `outputs()`.
class Schedule {
 public:
  static absl::StatusOr<std::unique_ptr<Schedule>> Create(
      ir::Function function, KernelFactory make_kernel,
      ScheduleOptions options = {});

  const ir::Function& function() const { return function_; }
  const ir::CallerBuffers& caller() const { return options_.caller; }
  int64_t arena_bytes() const { return arena_bytes_; }

  absl::Span<const WeightRequest> weight_requests() const { return requests_; }
  void SetWeights(std::vector<Tensor> weights);  // One for each request.

  // `arena` has `arena_bytes()`, on a 64-byte boundary. Binding again to the
  // same one costs nothing.
  void Bind(std::byte* arena);

  // Comes before `Bind`. These inputs and outputs need no filling or reading.
  void SetCallerBuffers(absl::Span<const std::byte* const> inputs,
                        absl::Span<std::byte* const> outputs);

  absl::Span<Tensor> inputs() { return absl::MakeSpan(inputs_.tensors); }
  absl::Span<const Tensor> outputs() const { return outputs_.tensors; }

  // Those before the caller's, which keep the arena's `owner` alive.
  std::vector<Tensor> HostOutputs(
      const std::shared_ptr<const void>& owner) const;

  absl::Status Run();

  absl::Span<const TaskProfile> profile() const { return profile_; }

 private:
  // Where a tensor's elements are.
  struct Source {
    enum class Kind : uint8_t { kArena, kCaller, kWeight, kConstant };
    Kind kind = Kind::kArena;
    int64_t index = 0;  // Of the request, or of the constant's op.
    ir::ValueId value = ir::kNoValue;
  };

  struct Operands {
    std::vector<Source> sources;
    std::vector<Tensor> tensors;
  };

  struct Task {
    int op = 0;
    std::unique_ptr<cpu::Kernel> kernel;  // Null for a reshape that aliases.
    Operands inputs;
    Operands outputs;
    int64_t scratch_offset = 0;
    bool overlaps_collective = false;
  };

  Schedule(ir::Function function, ScheduleOptions options);

  absl::Status MakeTasks(KernelFactory make_kernel);
  Source SourceOf(ir::ValueId value, const cpu::Kernel* reader, int operand);
  absl::Status PlaceValues();
  void DescribeTasks();
  void Resolve(Operands& operands) const;
  void ResolveIf(absl::FunctionRef<bool(const Operands&)> is_stale);
  void CopyOutputsToCaller();
  void Observe(const Operands& operands) const;

  ir::Function function_;
  ScheduleOptions options_;

  // For each value. Here `index` is an offset in the arena, one of the caller's
  // buffers, or a parameter.
  std::vector<Source> homes_;
  std::vector<Task> tasks_;
  Operands inputs_;
  Operands outputs_;
  Operands observed_first_;
  std::vector<WeightRequest> requests_;
  std::vector<Tensor> weights_;
  std::vector<std::byte*> caller_buffers_;  // Inputs, and then outputs.
  std::vector<int> destinations_;           // As in ir::BufferAssignment.
  std::vector<TaskProfile> profile_;
  int64_t arena_bytes_ = 0;
  std::optional<std::byte*> arena_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_CPU_SCHEDULE_H_
