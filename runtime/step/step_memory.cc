#include "runtime/step/step_memory.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/layout/shard.h"
#include "framework/base/format.h"

namespace regatta {
namespace {

// The values that an action needs in memory.
std::vector<ir::ValueId> ValuesOf(const StepLayout& layout,
                                  const Action& action) {
  if (action.kind != Action::Kind::kRun) return {action.value};
  std::vector<ir::ValueId> values;
  const Task& task = layout.tasks[action.task];
  for (const auto* ports : {&task.inputs, &task.outputs}) {
    for (const Port& port : *ports) {
      if (port.kind == Port::Kind::kValue) values.push_back(port.index);
    }
  }
  return values;
}

}  // namespace

StepMemory::StepMemory(const StepLayout& layout, const UpdatePrograms& updates,
                       absl::Span<const Action> actions, int stage, Ints device,
                       const Sizes& sizes)
    : layout_(layout),
      device_(std::move(device)),
      weights_(layout.weights.size()),
      gradients_(layout.gradients.size()) {
  for (size_t i = 0; i < weights_.size(); ++i) {
    const Weight& weight = layout.weights[i];
    if (!std::ranges::binary_search(weight.stages, stage)) continue;
    weights_[i].weight =
        Take(ShardBytes(weight.type.dtype, weight.held), usage_.weight_bytes);
    if (weight.role != Weight::Role::kStatistic) continue;
    weights_[i].kept =
        Take(ShardBytes(weight.type.dtype, weight.held), usage_.saved_bytes);
  }
  for (const int index : updates.weights()) {
    PlaceTrained(updates, index, sizes.slots);
  }
  int64_t& account = usage_.saved_bytes;
  scalars_ = Take(sizes.scalars * kDeviceAlignment, account);
  sums_ = Take(sizeof(GradientSums), account);
  totals_ = Take(sizes.totals * int64_t{sizeof(double)}, account);
  // Every rank receives what is combined in the place of its part.
  for (int i = 0; i < std::ssize(layout.combinations); ++i) {
    const ir::Function& function = layout.step.function;
    const ir::Op& op = function.ops[layout.combinations[i].op];
    transients_[KeyOf({Port::Kind::kPart, i}, 0)] =
        Take(function.TypeOf(op.inputs[0]).byte_size(), account);
  }
  PlaceTransients(actions);
}

StepMemory::Key StepMemory::KeyOf(const Port& port, int64_t microbatch) {
  const bool is_shared =
      port.kind == Port::Kind::kPart || port.kind == Port::Kind::kCombined;
  return {port.kind, port.index, port.round, is_shared ? 0 : microbatch};
}

int64_t StepMemory::Take(int64_t bytes, int64_t& account) {
  account += bytes;
  // Even an empty buffer has an address of its own.
  const int64_t blocks = (std::max<int64_t>(bytes, 1) - 1) / kDeviceAlignment;
  return std::exchange(end_, end_ + (blocks + 1) * kDeviceAlignment);
}

int64_t StepMemory::ShardBytes(DataType dtype, const Layout& layout) const {
  return NumElements(ShardShape(layout, device_)) * SizeOf(dtype);
}

TensorType StepMemory::ShardType(ir::ValueId value) const {
  return {layout_.step.function.TypeOf(value).dtype,
          ShardShape(layout_.plan.LayoutOf(value), device_)};
}

void StepMemory::PlaceTrained(const UpdatePrograms& updates, int index,
                              int slots) {
  const Weight& weight = layout_.weights[index];
  const int64_t bytes = ShardBytes(weight.master_dtype(), weight.updated);
  WeightPlaces& places = weights_[index];
  if (weight.has_master()) places.master = Take(bytes, usage_.optimizer_bytes);
  for (int slot = 0; slot < slots; ++slot) {
    places.slots.push_back(Take(bytes, usage_.optimizer_bytes));
  }
  places.gradient = Take(bytes, usage_.gradient_bytes);
  const std::vector<int> parts = updates.OwnParts(index);
  for (const int part : parts) {
    const Layout& summed = layout_.gradients[part].summed;
    GradientPlaces& own = gradients_[part];
    own.reduced =
        part == parts[0] ? places.gradient : Take(bytes, usage_.gradient_bytes);
    own.summed = summed.dims() == weight.updated.dims()
                     ? own.reduced
                     : Take(ShardBytes(weight.master_dtype(), summed),
                            usage_.gradient_bytes);
  }
}

// Microbatches save values of the same sizes, so a list of the free buffers of
// each size wastes little.
void StepMemory::PlaceTransients(absl::Span<const Action> actions) {
  const auto key_of = [](ir::ValueId value, const Action& action) {
    return KeyOf({Port::Kind::kValue, value, action.round}, action.microbatch);
  };
  absl::flat_hash_map<Key, const Action*> last_uses;
  for (const Action& action : actions) {
    for (const ir::ValueId value : ValuesOf(layout_, action)) {
      last_uses[key_of(value, action)] = &action;
    }
  }
  absl::flat_hash_map<int64_t, std::vector<int64_t>> free;
  const auto place = [&](const Key& key, int64_t bytes, bool reuses) {
    const auto [entry, is_new] = transients_.try_emplace(key);
    if (!is_new) return;
    std::vector<int64_t>& spare = free[bytes];
    if (!reuses || spare.empty()) {
      spare.push_back(Take(bytes, usage_.saved_bytes));
    }
    entry->second = spare.back();
    spare.pop_back();
  };

  for (const Action& action : actions) {
    const std::vector<ir::ValueId> values = ValuesOf(layout_, action);
    for (const ir::ValueId value : values) {
      place(key_of(value, action), ShardType(value).byte_size(), true);
    }
    for (const ir::ValueId value : values) {
      const Key key = key_of(value, action);
      if (last_uses.at(key) != &action) continue;
      free[ShardType(value).byte_size()].push_back(transients_.at(key));
    }
    if (action.kind != Action::Kind::kRun) continue;
    // Inputs arrive before the first task, and results leave after the last.
    const Task& task = layout_.tasks[action.task];
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      const Port& port = task.inputs[i];
      if (port.kind != Port::Kind::kInput &&
          port.kind != Port::Kind::kCombined) {
        continue;
      }
      place(KeyOf(port, action.microbatch),
            ShardType(task.input_values[i]).byte_size(), false);
    }
    for (size_t i = 0; i < task.outputs.size(); ++i) {
      if (!task.outputs[i].is_for_host()) continue;
      place(KeyOf(task.outputs[i], action.microbatch),
            layout_.step.function.TypeOf(task.output_values[i]).byte_size(),
            false);
    }
  }
}

int64_t StepMemory::Of(const StatePort& port) const {
  switch (port.kind) {
    case StatePort::Kind::kWeight:
      return weights_[port.index].weight;
    case StatePort::Kind::kMaster:
      return weights_[port.index].master;
    case StatePort::Kind::kKept:
      return weights_[port.index].kept;
    case StatePort::Kind::kSlot:
      return weights_[port.index].slots.empty()
                 ? kNowhere
                 : weights_[port.index].slots[port.part];
    case StatePort::Kind::kGradient:
      return weights_[port.index].gradient;
    case StatePort::Kind::kGradientPart:
      return gradients_[port.index].reduced;
    case StatePort::Kind::kScalar:
      return scalars_ + port.index * kDeviceAlignment;
    case StatePort::Kind::kSums:
      return sums_;
  }
  return kNowhere;
}

int64_t StepMemory::Of(const Port& port, int64_t microbatch,
                       TaskVariant variant) const {
  if (port.kind == Port::Kind::kNext) return weights_[port.index].weight;
  if (port.kind == Port::Kind::kWeight) {
    const WeightPlaces& places = weights_[port.index];
    return places.kept != kNowhere ? places.kept : places.weight;
  }
  if (port.kind == Port::Kind::kGradient) {
    const GradientPlaces& places = gradients_[port.index];
    return variant.reduces ? places.reduced : places.summed;
  }
  const auto found = transients_.find(KeyOf(port, microbatch));
  return found == transients_.end() ? kNowhere : found->second;
}

absl::Status ExplainShortage(const absl::Status& status,
                             const TrainerMemory& usage, bool is_complete) {
  if (!absl::IsResourceExhausted(status)) return status;
  const int64_t step = usage.saved_bytes + usage.arena_bytes;
  const char* const bound = is_complete ? "" : "over ";
  return absl::ResourceExhaustedError(absl::StrCat(
      status.message(), "; the plan needs ", bound,
      FormatBytes(usage.weight_bytes + usage.gradient_bytes +
                  usage.optimizer_bytes + step),
      " on a rank (", FormatBytes(usage.weight_bytes), " of weights, ",
      FormatBytes(usage.gradient_bytes), " of gradients, ",
      FormatBytes(usage.optimizer_bytes), " of optimizer state and ", bound,
      FormatBytes(step),
      " for a step); use more devices, a smaller batch or --memory-limit"));
}

}  // namespace regatta
