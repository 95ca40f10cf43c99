#include "runtime/step/step_memory.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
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

StepMemory::StepMemory(const RankPart& part, const UpdatePrograms& updates,
                       absl::Span<const Action> actions, const Sizes& sizes)
    : part_(part),
      layout_(part.layout),
      weights_(layout_.weights.size()),
      gradients_(layout_.gradients.size()) {
  int64_t& account = usage_.saved_bytes;
  for (size_t i = 0; i < weights_.size(); ++i) {
    const Weight& weight = layout_.weights[i];
    if (!part.Holds(weight)) continue;
    const int64_t bytes = ShardBytes(weight.type.dtype, weight.held);
    usage_.weight_bytes += bytes;
    if (!weight.is_resident()) continue;
    weights_[i].weight = part.resident.Declare(weight.name, "weight", bytes);
    if (weight.role != Weight::Role::kStatistic) continue;
    weights_[i].kept = Keep(weight, "kept", bytes, account);
  }
  if (layout_.is_one_program) return;
  for (const int index : updates.weights()) {
    PlaceTrained(updates, index, sizes.slots);
  }
  scalars_ = Take(sizes.scalars * kDeviceAlignment, account);
  sums_ = Take(sizeof(GradientSums), account);
  totals_ = Take(sizes.totals * int64_t{sizeof(double)}, account);
  // Every rank receives what is combined in the place of its part.
  for (int i = 0; i < std::ssize(layout_.combinations); ++i) {
    const ir::Function& function = layout_.step.function;
    const ir::Op& op = function.ops[layout_.combinations[i].op];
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

Place StepMemory::Take(int64_t bytes, int64_t& account) {
  account += bytes;
  return part_.resident.Scratch(std::exchange(end_, end_ + PaddedBytes(bytes)));
}

Place StepMemory::Keep(const Weight& weight, const std::string& part,
                       int64_t bytes, int64_t& account) {
  account += bytes;
  return part_.resident.Declare(weight.name, part, bytes);
}

int64_t StepMemory::ShardBytes(DataType dtype, const Layout& layout) const {
  return part_.ShardType(dtype, layout).byte_size();
}

TensorType StepMemory::ShardType(ir::ValueId value) const {
  return part_.ShardType(layout_.step.function.TypeOf(value).dtype,
                         layout_.plan.LayoutOf(value));
}

void StepMemory::PlaceTrained(const UpdatePrograms& updates, int index,
                              int slots) {
  const Weight& weight = layout_.weights[index];
  const int64_t bytes = ShardBytes(weight.master_dtype(), weight.updated);
  WeightPlaces& places = weights_[index];
  if (weight.has_master()) {
    places.master = Keep(weight, "master", bytes, usage_.optimizer_bytes);
  }
  for (int slot = 0; slot < slots; ++slot) {
    places.slots.push_back(Keep(weight, absl::StrCat("slot ", slot), bytes,
                                usage_.optimizer_bytes));
  }
  places.gradient = Keep(weight, "gradient", bytes, usage_.gradient_bytes);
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
  absl::flat_hash_map<int64_t, std::vector<Place>> free;
  const auto place = [&](const Key& key, int64_t bytes, bool reuses) {
    const auto [entry, is_new] = transients_.try_emplace(key);
    if (!is_new) return;
    std::vector<Place>& spare = free[bytes];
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
      const Port& port = task.outputs[i];
      if (!port.is_for_host() && port.kind != Port::Kind::kShard) continue;
      const ir::ValueId value = task.output_values[i];
      place(KeyOf(port, action.microbatch),
            ShardBytes(layout_.step.function.TypeOf(value).dtype,
                       OutputLayout(layout_, port, value)),
            false);
    }
  }
}

Place StepMemory::Of(const StatePort& port) const {
  switch (port.kind) {
    case StatePort::Kind::kWeight:
      return weights_[port.index].weight;
    case StatePort::Kind::kMaster:
      return weights_[port.index].master;
    case StatePort::Kind::kKept:
      return weights_[port.index].kept;
    case StatePort::Kind::kSlot:
      return weights_[port.index].slots.empty()
                 ? Place()
                 : weights_[port.index].slots[port.part];
    case StatePort::Kind::kGradient:
      return weights_[port.index].gradient;
    case StatePort::Kind::kGradientPart:
      return gradients_[port.index].reduced;
    case StatePort::Kind::kScalar:
      return {scalars_.base, scalars_.offset + port.index * kDeviceAlignment};
    case StatePort::Kind::kSums:
      return sums_;
  }
  return {};
}

Place StepMemory::Of(const Port& port, int64_t microbatch,
                     TaskVariant variant) const {
  if (port.kind == Port::Kind::kNext) return weights_[port.index].weight;
  if (port.kind == Port::Kind::kWeight) {
    const WeightPlaces& places = weights_[port.index];
    return places.kept ? places.kept : places.weight;
  }
  if (port.kind == Port::Kind::kGradient) {
    const GradientPlaces& places = gradients_[port.index];
    return variant.reduces ? places.reduced : places.summed;
  }
  const auto found = transients_.find(KeyOf(port, microbatch));
  return found == transients_.end() ? Place() : found->second;
}

absl::Status ExplainShortage(const absl::Status& status, const StepBytes& usage,
                             bool is_complete) {
  if (!absl::IsResourceExhausted(status)) return status;
  const int64_t step = usage.saved_bytes + usage.arena_bytes;
  const char* const bound = is_complete ? "" : "over ";
  const std::string of_training =
      usage.gradient_bytes == 0
          ? ""
          : absl::StrCat(", ", FormatBytes(usage.gradient_bytes),
                         " of gradients, ", FormatBytes(usage.optimizer_bytes),
                         " of optimizer state");
  return absl::ResourceExhaustedError(absl::StrCat(
      status.message(), "; the plan needs ", bound,
      FormatBytes(usage.weight_bytes + usage.gradient_bytes +
                  usage.optimizer_bytes + step),
      " on a rank (", FormatBytes(usage.weight_bytes), " of weights",
      of_training, " and ", bound, FormatBytes(step),
      " for a step); use more devices, a smaller batch or --memory-limit"));
}

}  // namespace regatta
