#include "auto_parallel/cost/trace.h"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <utility>
#include <vector>

#include "auto_parallel/cost/attention.h"
#include "auto_parallel/step/layers.h"
#include "ops/defs/op_def.h"
#include "ops/defs/registry.h"

namespace regatta::cost {
namespace {

ir::ValueIds OwnSlots(const ir::Op& op) {
  ir::ValueIds slots(op.inputs.size() + op.outputs.size());
  std::iota(slots.begin(), slots.end(), 0);
  return slots;
}

// `sources` starts with the `num_ops` ops of the forward pass.
Trace TraceForward(const ir::Function& sources, size_t num_ops) {
  Trace trace{.sources = &sources};
  trace.function.values = sources.values;
  trace.function.inputs = sources.inputs;
  trace.function.outputs = sources.outputs;
  trace.values.resize(sources.values.size());
  for (const auto* bindings : {&sources.inputs, &sources.parameters}) {
    for (const ir::Binding& binding : *bindings) {
      trace.values[binding.value].like = binding.value;
    }
  }
  for (const ir::Binding& parameter : sources.parameters) {
    trace.values[parameter.value].residence = Residence::kWeight;
  }
  trace.function.ops.reserve(sources.ops.size());
  for (int index = 0; index < static_cast<int>(num_ops); ++index) {
    const ir::Op& op = sources.ops[index];
    trace.function.ops.push_back({.inputs = op.inputs, .outputs = op.outputs});
    trace.ops.push_back({&op, KindOf(op), Pass::kForward, index, OwnSlots(op)});
    for (const ir::ValueId output : op.outputs) {
      trace.values[output].like = output;
      if (trace.ops.back().kind == OpKind::kConstant) {
        trace.values[output].residence = Residence::kWeight;
      }
    }
  }
  return trace;
}

void Fuse(const Attention& attention, Trace& trace) {
  for (const int index : attention.score_ops) {
    trace.values[trace.function.ops[index].outputs[0]].residence =
        Residence::kRegisters;
  }
  trace.values[trace.function.ops[attention.last_op].outputs[0]]
      .ends_attention = true;
}

// Takes out the ops that read only weights, but for a broadcast that a step
// reads: its result is not worth storing.
void FoldAtLoad(Trace& trace) {
  const auto is_weight = [&](ir::ValueId value) {
    return trace.values[value].residence == Residence::kWeight;
  };
  std::vector<ir::Op>& ops = trace.function.ops;
  for (size_t index = 0; index < ops.size(); ++index) {
    const ops::OpDef* def = ops::FindOp(trace.ops[index].source->type);
    if (def == nullptr || def->is_random ||
        !std::ranges::all_of(ops[index].inputs, is_weight)) {
      continue;
    }
    for (const ir::ValueId output : ops[index].outputs) {
      trace.values[output].residence = Residence::kWeight;
    }
  }
  std::vector<bool> is_read(trace.values.size());
  for (size_t index = ops.size(); index-- > 0;) {
    ir::Op& op = ops[index];
    if (!op.outputs.empty() && is_weight(op.outputs[0])) {
      if (trace.ops[index].source->type != "broadcast" ||
          !is_read[op.outputs[0]]) {
        op.inputs.clear();
        trace.ops[index].kind = OpKind::kConstant;
        continue;
      }
      trace.values[op.outputs[0]].residence = Residence::kArena;
    }
    for (const ir::ValueId input : op.inputs) is_read[input] = true;
  }
}

// Appends the backward pass to a forward one, with each repeated op just before
// the first op that needs it.
class BackwardTracer {
 public:
  BackwardTracer(const ir::Module& module, const ops::GradientGraph& gradients,
                 const std::vector<bool>& recomputed, bool accumulates,
                 Trace& trace)
      : forward_(module.function),
        gradients_(gradients),
        recomputed_(recomputed),
        accumulates_(accumulates),
        is_activation_(FindActivations(forward_)),
        producers_(gradients.function.Producers()),
        copies_(gradients.num_forward_values, ir::kNoValue),
        slots_(gradients.function.values.size(), kNoSlot),
        summed_(gradients.function.values.size(), ir::kNoValue),
        trace_(trace) {
    for (const ir::Binding& parameter : forward_.parameters) {
      const ir::ValueId gradient = gradients.gradients[parameter.value];
      if (gradient != ir::kNoValue) summed_[gradient] = parameter.value;
    }
  }

  // Other frameworks also repeat the op that ends a repeated stretch.
  void Replay(int index) {
    const ir::Op& op = forward_.ops[index];
    const bool ends_stretch =
        !recomputed_[index] &&
        std::ranges::any_of(op.inputs, [&](ir::ValueId input) {
          return producers_[input] >= 0 && recomputed_[producers_[input]];
        });
    if (!ends_stretch) return;
    for (const ir::ValueId input : op.inputs) Recover(input);
    Repeat(index);
  }

  // The scores' gradients stay in registers if `scores` is their size.
  void Add(size_t index, int64_t scores) {
    const ir::Op& source = gradients_.function.ops[index];
    const int owner = gradients_.forward_ops[index];
    ir::Op op{.inputs = source.inputs, .outputs = source.outputs};
    for (ir::ValueId& input : op.inputs) {
      if (std::cmp_less(input, copies_.size())) input = Recover(input);
    }
    TracedOp traced{&source, KindOf(source), Pass::kBackward, owner};
    for (const ir::ValueId input : source.inputs) {
      traced.slots.push_back(SlotOfOperand(input, owner));
    }
    for (const ir::ValueId output : op.outputs) {
      traced.slots.push_back(slots_[output] = SlotOfResult(output, traced));
      TracedValue& value = trace_.values[output];
      value.like = PrimalOf(output);
      if (traced.kind == OpKind::kConstant) {
        value.residence = Residence::kWeight;
      } else if (Elements(output) == scores) {
        value.residence = Residence::kRegisters;
      }
    }
    trace_.function.ops.push_back(std::move(op));
    trace_.ops.push_back(std::move(traced));
    for (const ir::ValueId output : source.outputs) {
      if (summed_[output] != ir::kNoValue) Accumulate(output, owner);
    }
  }

 private:
  const TensorType& TypeOf(ir::ValueId value) const {
    return gradients_.function.TypeOf(value);
  }
  int64_t Elements(ir::ValueId value) const {
    return TypeOf(value).num_elements();
  }
  ir::ValueId PrimalOf(ir::ValueId value) const {
    const ir::ValueId primal = gradients_.primals[value];
    return primal != ir::kNoValue && Elements(primal) == Elements(value)
               ? primal
               : ir::kNoValue;
  }

  ir::ValueId AddValue(TensorType type, TracedValue value) {
    trace_.values.push_back(value);
    return trace_.function.AddValue(std::move(type));
  }

  // What the backward pass reads in place of a forward value.
  ir::ValueId Recover(ir::ValueId wanted) {
    std::vector<ir::ValueId> pending;
    if (copies_[wanted] == ir::kNoValue) pending.push_back(wanted);
    while (!pending.empty()) {
      const ir::ValueId value = pending.back();
      const int producer = producers_[value];
      const size_t waiting = pending.size();
      if (copies_[value] == ir::kNoValue && !IsRepeated(value)) Save(value);
      if (copies_[value] == ir::kNoValue) {
        for (const ir::ValueId input : forward_.ops[producer].inputs) {
          if (copies_[input] == ir::kNoValue) pending.push_back(input);
        }
        if (pending.size() > waiting) continue;
        std::ranges::for_each(Repeat(producer), [&](ir::ValueId copy) {
          copies_[trace_.values[copy].like] = copy;
        });
      }
      pending.pop_back();
    }
    return copies_[wanted];
  }

  bool IsRepeated(ir::ValueId value) const {
    const int producer = producers_[value];
    const Residence residence = trace_.values[value].residence;
    return producer >= 0 && residence != Residence::kWeight &&
           (recomputed_[producer] || !is_activation_[value] ||
            residence == Residence::kRegisters ||
            IsAlwaysRecomputed(forward_.ops[producer]));
  }

  void Save(ir::ValueId value) {
    copies_[value] = value;
    if (trace_.values[value].residence == Residence::kWeight) return;
    trace_.values[value].residence = Residence::kSaved;
    trace_.function.outputs.push_back({.value = value});
  }

  // Returns the new results.
  ir::ValueIds Repeat(int index) {
    ir::Op op = trace_.function.ops[index];
    for (ir::ValueId& input : op.inputs) input = copies_[input];
    for (ir::ValueId& output : op.outputs) {
      TracedValue copy = trace_.values[output];
      if (copy.residence == Residence::kSaved) copy.residence = {};
      output = AddValue(TypeOf(output), copy);
    }
    trace_.ops.push_back(trace_.ops[index]);
    trace_.ops.back().pass = Pass::kRecompute;
    return trace_.function.ops.emplace_back(std::move(op)).outputs;
  }

  void Accumulate(ir::ValueId gradient, int owner) {
    TensorType type = TypeOf(gradient);
    if (SizeOf(type.dtype) == 2) type.dtype = DataType::kFloat32;
    const TracedValue sum{Residence::kGradient, false, summed_[gradient]};
    const ir::ValueId after = AddValue(type, sum);
    ir::Op add{.inputs = {gradient}, .outputs = {after}};
    if (accumulates_) add.inputs.push_back(AddValue(type, sum));
    trace_.function.ops.push_back(std::move(add));
    trace_.function.outputs.push_back({.value = after});
    trace_.ops.push_back({.pass = Pass::kBackward,
                          .owner = owner,
                          .slots = ir::ValueIds(3, slots_[gradient])});
  }

  // The owner's first tensor that `matches`, results before operands.
  template <typename Predicate>
  int FindSlot(int owner, Predicate matches) const {
    const ir::Op& op = forward_.ops[owner];
    const auto result = std::ranges::find_if(op.outputs, matches);
    if (result != op.outputs.end()) {
      return static_cast<int>(op.inputs.size() + (result - op.outputs.begin()));
    }
    const auto operand = std::ranges::find_if(op.inputs, matches);
    return operand == op.inputs.end()
               ? kNoSlot
               : static_cast<int>(operand - op.inputs.begin());
  }

  int SlotBySize(ir::ValueId value, int owner) const {
    const int slot = FindSlot(owner, [&](ir::ValueId tensor) {
      return TypeOf(tensor).shape == TypeOf(value).shape;
    });
    return slot != kNoSlot ? slot : FindSlot(owner, [&](ir::ValueId tensor) {
      return Elements(tensor) == Elements(value);
    });
  }

  int SlotOfOperand(ir::ValueId value, int owner) const {
    if (slots_[value] != kNoSlot &&
        gradients_.forward_ops[producers_[value]] == owner) {
      return slots_[value];
    }
    const int slot = FindSlot(owner, [&](ir::ValueId tensor) {
      return tensor == value || gradients_.gradients[tensor] == value ||
             tensor == gradients_.primals[value];
    });
    return slot != kNoSlot ? slot : SlotBySize(value, owner);
  }

  // `op` has its operands' slots.
  int SlotOfResult(ir::ValueId value, const TracedOp& op) const {
    const ir::ValueId primal = PrimalOf(value);
    int slot = FindSlot(op.owner, [&](ir::ValueId id) { return id == primal; });
    if (slot != kNoSlot) return slot;
    const ir::ValueIds& inputs = op.source->inputs;
    const auto largest = std::ranges::max_element(
        inputs, {}, [&](ir::ValueId input) { return Elements(input); });
    if (largest == inputs.end()) return SlotBySize(value, op.owner);
    const int inherited = op.slots[largest - inputs.begin()];
    if (op.kind != OpKind::kProduct && inherited != kNoSlot &&
        Elements(*largest) == Elements(value)) {
      return inherited;
    }
    slot = SlotBySize(value, op.owner);
    return slot != kNoSlot ? slot : inherited;
  }

  const ir::Function& forward_;
  const ops::GradientGraph& gradients_;
  const std::vector<bool>& recomputed_;
  const bool accumulates_;
  const std::vector<bool> is_activation_;
  const std::vector<int> producers_;
  std::vector<ir::ValueId> copies_;  // By forward value, once it is recovered.
  std::vector<int> slots_;           // By backward value, of its op's owner.
  std::vector<ir::ValueId> summed_;  // For a weight's gradient, that weight.
  Trace& trace_;
};

}  // namespace

Trace TraceInference(const ir::Function& function, bool fused_attention) {
  Trace trace = TraceForward(function, function.ops.size());
  if (fused_attention) {
    for (const Attention& found : FindAttention(function)) Fuse(found, trace);
  }
  FoldAtLoad(trace);
  return trace;
}

Trace TraceTraining(const ir::Module& module,
                    const ops::GradientGraph& gradients,
                    const std::vector<bool>& recomputed, bool accumulates,
                    const CostOptions& options) {
  const ir::Function& forward = module.function;
  Trace trace = TraceForward(gradients.function, gradients.num_forward_ops);
  std::vector<int64_t> scores(forward.ops.size(), -1);
  if (options.fused_attention.value_or(false)) {
    for (const Attention& found : FindAttention(forward)) {
      Fuse(found, trace);
      const ir::Op& first = forward.ops[found.score_ops[0]];
      scores[found.last_op] = forward.TypeOf(first.outputs[0]).num_elements();
      for (const int index : absl::MakeConstSpan(found.score_ops).subspan(1)) {
        scores[index] = scores[found.last_op];
      }
    }
  }
  BackwardTracer tracer(module, gradients, recomputed, accumulates, trace);
  int replayed = static_cast<int>(forward.ops.size());
  for (size_t index = gradients.num_forward_ops;
       index < gradients.function.ops.size(); ++index) {
    const int owner = gradients.forward_ops[index];
    while (options.replay_layers && replayed > owner) tracer.Replay(--replayed);
    tracer.Add(index, scores[owner]);
  }
  return trace;
}

}  // namespace regatta::cost
