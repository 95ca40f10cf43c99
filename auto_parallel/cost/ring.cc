#include "auto_parallel/cost/ring.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "auto_parallel/cost/step_work.h"
#include "auto_parallel/factors/ring_split.h"
#include "framework/base/half.h"

namespace regatta::cost {
namespace {

// Counts what partition/ring.cc writes for one op: the forward op, or its
// gradient.
class RingRun {
 public:
  RingRun(absl::Span<const TensorType> types, const Network& network,
          const RingSplit& ring, bool in_backward)
      : types_(types),
        cluster_(network.cluster()),
        ring_(ring),
        in_backward_(in_backward) {
    // A ring is as slow as its slowest link.
    const DeviceGroup group = network.GroupOf(ring.piece.axes);
    neighbours_ = {2, group.per_node == group.size ? 2 : 1};
    merge_seconds_ = (runs() * ring.turns - 1) * cluster_.device.launch_seconds;
  }

  void Read(int slot) {
    const RingTensor& tensor = TensorAt(slot);
    if (tensor.split_dim() < 0) return;
    const DataType dtype = types_[slot].dtype;
    if (ring_.is_zigzag) {
      Send(slot, dtype, {}, ring_.At(0), 1);
      Copy(tensor.travels() ? ring_.turns : 1, 2 * Bytes(tensor, dtype));
    }
    if (tensor.travels()) Turn(slot, dtype);
    // A block and the one that is arriving; in zigzag order, also its two runs.
    const int copies =
        (tensor.travels() ? std::min(ring_.turns - !ring_.is_zigzag, 2) : 0) +
        (ring_.is_zigzag ? 1 : 0);
    bytes_ += copies * Bytes(tensor, dtype);
  }

  void Give(int slot) {
    const RingTensor& tensor = TensorAt(slot);
    const DataType dtype = types_[slot].dtype;
    bytes_ += (tensor.travels() ? 3 : 2) * Bytes(tensor, WidenedType(dtype));
    // Each turn adds its part to a sum. Zigzag order joins two runs too.
    const double wide = Bytes(tensor, WidenedType(dtype));
    Copy(ring_.turns - 1, Bytes(tensor, dtype) + 2 * wide);
    if (ring_.is_zigzag) Copy(tensor.travels() ? ring_.turns : 1, 2 * wide);
    if (tensor.travels()) {
      Turn(slot, WidenedType(dtype));
      Send(slot, dtype, ring_.At(ring_.turns - 1), {}, 1);
    } else if (ring_.is_zigzag && tensor.split_dim() >= 0) {
      Send(slot, dtype, ring_.At(0), {}, 1);
    }
  }

  double merge_seconds() const { return merge_seconds_; }

  // Returns the bytes in the arena. Turns overlap all but one turn's kernels.
  double Finish(double kernel_seconds, std::vector<RingMessages>& all) && {
    double turning = 0;
    for (const RingMessages& turns : turns_) {
      turning += static_cast<double>(turns.count) * turns.seconds;
    }
    const double overlapped =
        std::min(turning, kernel_seconds * (ring_.turns - 1) / ring_.turns);
    for (RingMessages& turns : turns_) {
      if (turning > 0) {
        turns.seconds *= 1 - (1 - cluster_.gamma) * overlapped / turning;
      }
    }
    all.insert(all.end(), others_.begin(), others_.end());
    all.insert(all.end(), turns_.begin(), turns_.end());
    return bytes_;
  }

 private:
  static double Bytes(const RingTensor& tensor, DataType dtype) {
    return ShardElements(tensor.layout) * static_cast<double>(SizeOf(dtype));
  }

  const RingTensor& TensorAt(size_t slot) const {
    const size_t operands = ring_.operands.size();
    return slot < operands ? ring_.operands[slot]
                           : ring_.results[slot - operands];
  }

  // Of a device's rows, and about as many pairs of runs have work in a turn.
  int runs() const { return ring_.is_zigzag ? 2 : 1; }

  // Kernels that read and write `bytes` between them, one for each run.
  void Copy(int times, double bytes) {
    merge_seconds_ += times * runs() *
                      (cluster_.device.launch_seconds +
                       TrafficSeconds(cluster_.device, bytes / runs()));
  }

  void Turn(int slot, DataType dtype) {
    Send(slot, dtype, ring_.At(0), ring_.At(1), ring_.turns - 1);
  }

  void Send(int slot, DataType dtype, RingPlace from, RingPlace to,
            int64_t count) {
    if (count == 0 || from == to) return;
    const RingTensor& tensor = TensorAt(slot);
    const double bytes = Bytes(tensor, dtype);
    (to.turn > 0 ? turns_ : others_)
        .push_back({ring_.Move(tensor, from, to), dtype, slot, in_backward_,
                    count,
                    CollectiveSeconds(cluster_, StepKind::kRing, neighbours_,
                                      bytes, bytes)});
  }

  absl::Span<const TensorType> types_;  // For each slot.
  const Cluster& cluster_;
  const RingSplit& ring_;
  bool in_backward_;
  DeviceGroup neighbours_;
  std::vector<RingMessages> turns_;
  std::vector<RingMessages> others_;
  double bytes_ = 0;
  double merge_seconds_ = 0;
};

}  // namespace

RingCost PriceRing(const StepGraph& graph, const Network& network, size_t op,
                   const Assignment& assignment, const Cost& kernels) {
  const std::optional<RingSplit> ring =
      RingSplitOf(graph.function().ops[op], graph.SignatureOf(op), assignment);
  if (!ring) return {};
  const ir::Op& source = graph.function().ops[op];
  const OpWork& work = graph.work().Op(op);
  ir::ValueIds values = source.inputs;
  values.insert(values.end(), source.outputs.begin(), source.outputs.end());
  const std::vector<TensorType> types = graph.function().TypesOf(values);
  const auto operands = static_cast<int>(source.inputs.size());
  const auto slots = static_cast<int>(values.size());
  RingCost cost;
  const auto begin = [&](bool in_backward) {
    RingRun run(types, network, *ring, in_backward);
    for (int slot = 0; slot < operands; ++slot) run.Read(slot);
    return run;
  };
  const auto forward = [&](bool in_backward, double seconds) {
    RingRun run = begin(in_backward);
    for (int slot = operands; slot < slots; ++slot) run.Give(slot);
    (in_backward ? cost.merges.recompute : cost.merges.forward) =
        run.merge_seconds();
    return std::move(run).Finish(seconds, cost.messages);
  };
  cost.forward_bytes = forward(false, kernels.forward);
  if (std::ranges::none_of(work.operands, &OperandWork::gets_gradient)) {
    return cost;
  }
  if (work.is_repeated) forward(true, kernels.recompute);
  RingRun gradient = begin(true);
  // It reads the gradient of the mean, the logs, and one more sum for each row.
  for (int slot = operands; slot < slots; ++slot) gradient.Read(slot);
  gradient.Read(slots - 1);
  for (int slot = 0; slot < operands; ++slot) {
    if (work.operands[slot].gets_gradient) gradient.Give(slot);
  }
  cost.merges.backward = gradient.merge_seconds();
  cost.backward_bytes =
      std::move(gradient).Finish(kernels.backward, cost.messages);
  return cost;
}

}  // namespace regatta::cost
