#include "runtime/cpu/control_flow.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/fixed_array.h"
#include "framework/base/status_macros.h"
#include "framework/base/tensor.h"
#include "ir/core/control_flow.h"

namespace regatta {
namespace {

void Copy(const Tensor& from, Tensor& to) {
  std::copy_n(from.bytes(), from.byte_size(), to.bytes());
}

bool IsTrue(const Tensor& predicate) { return *predicate.data<bool>(); }

class ControlFlowKernel : public cpu::Kernel {
 public:
  explicit ControlFlowKernel(const ir::Op& op)
      : is_loop_(ir::IsLoop(op)), requests_(ir::NumLeadingOperands(op)) {}

  absl::Status AddRegion(const ir::Function& function,
                         absl::Span<const bool> operand_is_weight,
                         KernelFactory make_kernel) {
    // A schedule takes every parameter for a weight, but here most are not.
    const size_t first = requests_.size();
    std::vector<bool> is_weight(function.values.size());
    for (size_t i = 0; i < function.parameters.size(); ++i) {
      is_weight[function.parameters[i].value] = operand_is_weight[first + i];
    }
    const auto make_inner = [&](const ir::Function& region, const ir::Op& op,
                                absl::Span<const bool>) {
      absl::FixedArray<bool> may_pack(op.inputs.size());
      std::ranges::transform(op.inputs, may_pack.begin(),
                             [&](ir::ValueId id) { return is_weight[id]; });
      return make_kernel(region, op, may_pack);
    };
    Region& region = regions_.emplace_back();
    REGATTA_ASSIGN_OR_RETURN(region.schedule,
                             Schedule::Create(function, make_inner));
    requests_.resize(first + function.parameters.size());
    for (const WeightRequest& request : region.schedule->weight_requests()) {
      const size_t operand = first + request.parameter;
      if (request.packing && !operand_is_weight[operand]) {
        return absl::InternalError("a kernel packs what is not a weight");
      }
      region.operands.push_back(operand);
      requests_[operand] = request;
    }
    region.addresses.resize(region.operands.size());
    return absl::OkStatus();
  }

  std::string name() const override { return is_loop_ ? "loop" : "branch"; }

  int64_t scratch_bytes() const override {
    return std::max(regions_.front().schedule->arena_bytes(),
                    regions_.back().schedule->arena_bytes());
  }
  std::optional<cpu::Packing> PackingOf(int input) const override {
    return requests_[input].packing;
  }
  bool ReadsUnaligned(int input) const override {
    return requests_[input].may_be_unaligned;
  }

  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* scratch) override {
    Region& region = regions_[is_loop_ || IsTrue(inputs[0]) ? 0 : 1];
    region.Bind(inputs, scratch);
    Schedule& schedule = *region.schedule;
    if (is_loop_) return RunLoop(schedule, inputs, outputs);
    REGATTA_RETURN_IF_ERROR(schedule.Run());
    for (size_t i = 0; i < outputs.size(); ++i) {
      Copy(schedule.outputs()[i], outputs[i]);
    }
    return absl::OkStatus();
  }

 private:
  struct Region {
    // Allocates only if something has moved.
    void Bind(absl::Span<const Tensor> inputs, std::byte* arena) {
      bool moved = !std::exchange(is_bound, true);
      for (size_t i = 0; i < operands.size(); ++i) {
        const std::byte* address = inputs[operands[i]].bytes();
        moved |= std::exchange(addresses[i], address) != address;
      }
      if (moved) {
        std::vector<Tensor> tensors;
        tensors.reserve(operands.size());
        for (const size_t operand : operands)
          tensors.push_back(inputs[operand]);
        schedule->SetWeights(std::move(tensors));
      }
      schedule->Bind(arena);
    }

    std::unique_ptr<Schedule> schedule;
    std::vector<size_t> operands;  // For each of its requests.
    std::vector<const std::byte*> addresses;
    bool is_bound = false;
  };

  // A value that the body updates in place is not copied between iterations.
  // The others go by way of `results`, since one's new value may lie where
  // another's belongs.
  static absl::Status RunLoop(Schedule& body, absl::Span<const Tensor> operands,
                              absl::Span<Tensor> results) {
    const absl::Span<Tensor> carried = body.inputs();
    const absl::Span<const Tensor> next = body.outputs();
    const auto moves = [&](size_t i) {
      return next[i].bytes() != carried[i].bytes();
    };
    for (size_t i = 0; i < carried.size(); ++i) Copy(operands[i], carried[i]);
    while (IsTrue(carried[0])) {
      REGATTA_RETURN_IF_ERROR(body.Run());
      for (size_t i = 0; i < carried.size(); ++i) {
        if (moves(i)) Copy(next[i], results[i]);
      }
      for (size_t i = 0; i < carried.size(); ++i) {
        if (moves(i)) Copy(results[i], carried[i]);
      }
    }
    for (size_t i = 0; i < carried.size(); ++i) Copy(carried[i], results[i]);
    return absl::OkStatus();
  }

  bool is_loop_;
  std::vector<Region> regions_;
  std::vector<WeightRequest> requests_;  // For each operand.
};

}  // namespace

absl::StatusOr<std::unique_ptr<cpu::Kernel>> MakeControlFlowKernel(
    const ir::Op& op, absl::Span<const bool> is_weight,
    KernelFactory make_kernel) {
  auto kernel = std::make_unique<ControlFlowKernel>(op);
  for (const auto& region : op.regions) {
    REGATTA_RETURN_IF_ERROR(kernel->AddRegion(*region, is_weight, make_kernel));
  }
  return kernel;
}

}  // namespace regatta
