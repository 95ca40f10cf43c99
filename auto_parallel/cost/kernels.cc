#include "auto_parallel/cost/kernels.h"

#include <algorithm>
#include <vector>

#include "auto_parallel/cost/op_kinds.h"
#include "ops/defs/flops.h"

namespace regatta::cost {
namespace {

// For each element of a Winograd convolution's image, and of its result.
constexpr double kWinogradTransformOperations = 24;

// For each element of a product's second operand, which a CPU rearranges.
constexpr double kPackingOperations = 12;

class Charger {
 public:
  Charger(const Trace& trace, size_t forward_ops, bool packs_at_load)
      : trace_(trace),
        packs_at_load_(packs_at_load),
        read_at_(trace.values.size(), -1),
        kernels_(forward_ops) {}

  void Charge(const Launch& launch) {
    if (launch.kind == Launch::Kind::kAlias) return;
    for (const ir::ValueId input : launch.inputs) {
      if (input != launch.product) read_at_[input] = launch.place();
    }
    for (const int index : launch.ops) {
      const TracedOp& op = trace_.ops[index];
      if (op.kind == OpKind::kAlias && launch.ops.size() == 1) continue;
      Kernel& kernel = KernelOf(op);
      ChargeReads(index, launch.place(), kernel);
      ChargeArithmetic(index, kernel);
      if (launch.kind == Launch::Kind::kEpilogue) continue;
      const bool stores = ChargeWrites(index, launch, kernel);
      if (stores && index == launch.place()) ++kernel.launches;
    }
  }

  std::vector<std::vector<Kernel>> Finish() && { return std::move(kernels_); }

 private:
  const TensorType& TypeOf(ir::ValueId value) const {
    return trace_.function.TypeOf(value);
  }

  Kernel& KernelOf(const TracedOp& op) {
    std::vector<Kernel>& kernels = kernels_[op.owner];
    const auto loops = std::ranges::find_if(kernels, [&](const Kernel& kernel) {
      return kernel.pass == op.pass && kernel.flops == 0;
    });
    return op.kind != OpKind::kProduct && loops != kernels.end()
               ? *loops
               : kernels.emplace_back(Kernel{op.pass});
  }

  bool IsPacked(ir::ValueId value) const {
    return packs_at_load_ &&
           trace_.values[value].residence == Residence::kWeight;
  }

  void ChargeReads(int index, int place, Kernel& kernel) {
    const TracedOp& traced = trace_.ops[index];
    const ir::Op& op = trace_.function.ops[index];
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const ir::ValueId input = op.inputs[i];
      const Residence residence = trace_.values[input].residence;
      const TensorType& type = TypeOf(input);
      if (read_at_[input] != place || residence == Residence::kRegisters ||
          type.num_elements() <= 1) {
        continue;
      }
      Access access{traced.slots[i], static_cast<double>(type.byte_size()), 0,
                    residence == Residence::kSaved
                        ? traced.pass != Pass::kForward
                        : residence != Residence::kArena};
      if (IsPacked(input) && UsesWinograd(*trace_.sources, *traced.source)) {
        access.bytes *= 4;
      }
      const bool picks =
          i == 0 &&
          (traced.kind == OpKind::kView || traced.kind == OpKind::kGather) &&
          TypeOf(op.outputs[0]).num_elements() < type.num_elements();
      if (picks) {
        access.slot = traced.slots.back();
        access.bytes = static_cast<double>(TypeOf(op.outputs[0]).byte_size());
      } else {
        read_at_[input] = -1;
      }
      kernel.accesses.push_back(access);
    }
  }

  // For each element of the op's operand `tensor`, or past them of its result.
  Access Operations(int index, size_t tensor, double operations) const {
    const ir::Op& op = trace_.function.ops[index];
    const ir::ValueId value =
        tensor < op.inputs.size() ? op.inputs[tensor] : op.outputs[0];
    return {.slot = trace_.ops[index].slots[tensor],
            .operations =
                operations * static_cast<double>(TypeOf(value).num_elements())};
  }

  void ChargeProduct(int index, Kernel& kernel) const {
    const ir::Op& source = *trace_.ops[index].source;
    const ir::ValueIds& inputs = trace_.function.ops[index].inputs;
    const auto on_cpu = [&](size_t tensor, double operations) {
      kernel.accesses.push_back(Operations(index, tensor, operations));
      kernel.accesses.back().is_cpu_only = true;
    };
    kernel.flops = static_cast<double>(ops::FlopsOf(*trace_.sources, source));
    kernel.is_half = SizeOf(TypeOf(inputs[0]).dtype) == 2;
    kernel.is_winograd = UsesWinograd(*trace_.sources, source);
    if (kernel.is_winograd) {
      kernel.flops /= 4;
      on_cpu(0, kWinogradTransformOperations);
      on_cpu(inputs.size(), kWinogradTransformOperations);
    }
    if (!IsPacked(inputs.back())) {
      on_cpu(inputs.size() - 1,
             kPackingOperations +
                 (kernel.is_winograd ? kWinogradTransformOperations : 0));
    }
  }

  void ChargeArithmetic(int index, Kernel& kernel) const {
    const TracedOp& traced = trace_.ops[index];
    const ir::Op& op = trace_.function.ops[index];
    if (op.outputs.empty() || op.inputs.empty()) return;
    if (traced.kind == OpKind::kProduct) return ChargeProduct(index, kernel);
    const double operations =
        traced.source == nullptr
            ? 1
            : OperationsPerElement(*trace_.sources, *traced.source);
    if (operations == 0) return;
    const bool reads_more = traced.kind != OpKind::kGather &&
                            TypeOf(op.inputs[0]).num_elements() >
                                TypeOf(op.outputs[0]).num_elements();
    kernel.accesses.push_back(
        Operations(index, reads_more ? 0 : op.inputs.size(), operations));
  }

  // Returns whether it stores anything.
  bool ChargeWrites(int index, const Launch& launch, Kernel& kernel) const {
    const ir::Op& op = trace_.function.ops[index];
    bool stores = false;
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      const ir::ValueId output = op.outputs[i];
      const Residence residence = trace_.values[output].residence;
      if (residence == Residence::kRegisters ||
          std::ranges::find(launch.outputs, output) == launch.outputs.end()) {
        continue;
      }
      kernel.accesses.push_back(
          {trace_.ops[index].slots[op.inputs.size() + i],
           static_cast<double>(TypeOf(output).byte_size()), 0,
           residence != Residence::kArena});
      stores = true;
    }
    return stores;
  }

  const Trace& trace_;
  const bool packs_at_load_;
  std::vector<int> read_at_;  // The launch that has yet to pay for the value.
  std::vector<std::vector<Kernel>> kernels_;
};

}  // namespace

std::vector<std::vector<Kernel>> ChargeKernels(
    const Trace& trace, absl::Span<const Launch> launches, size_t forward_ops,
    bool packs_at_load) {
  Charger charger(trace, forward_ops, packs_at_load);
  for (const Launch& launch : launches) charger.Charge(launch);
  return std::move(charger).Finish();
}

}  // namespace regatta::cost
