#include "auto_parallel/cost/buffers.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <ranges>
#include <vector>

namespace regatta::cost {
namespace {

constexpr double kSlabBytes = 3 << 19;

void Extend(Places& places, int first, int last) {
  places.first = places.first < 0 ? first : std::min(places.first, first);
  places.last = std::max(places.last, last);
}

// For each value, the last place that reads it or an alias of it.
std::vector<int> LastReads(const Trace& trace,
                           absl::Span<const Launch> launches,
                           const ir::Function& forward) {
  std::vector<int> last(trace.values.size(), -1);
  for (const ir::Binding& output : forward.outputs) {
    last[output.value] = static_cast<int>(forward.ops.size()) - 1;
  }
  for (const Launch& launch : std::views::reverse(launches)) {
    const int until = launch.kind == Launch::Kind::kAlias
                          ? std::max(launch.place(), last[launch.outputs[0]])
                          : launch.place();
    for (const ir::ValueId input : launch.inputs) {
      last[input] = std::max(last[input], until);
    }
  }
  return last;
}

class Placer {
 public:
  Placer(const Trace& trace, absl::Span<const Launch> launches, StepWork& work)
      : trace_(trace),
        producers_(trace.function.Producers()),
        last_reads_(LastReads(trace, launches, *work.function)),
        buffer_of_(trace.values.size(), -1),
        work_(work) {
    for (const ir::Binding& input : trace.function.inputs) Add(input.value, 0);
  }

  void Place(const Launch& launch) {
    const int place = launch.place();
    const bool is_alias = launch.kind == Launch::Kind::kAlias;
    for (const int index : launch.ops) {
      const TracedOp& op = trace_.ops[index];
      OpPlaces& places = work_.op_places[op.owner];
      Extend(
          op.pass == Pass::kForward ? places.forward : places.backward, place,
          is_alias ? std::max(place, last_reads_[launch.outputs[0]]) : place);
    }
    if (is_alias) {
      buffer_of_[launch.outputs[0]] = buffer_of_[launch.inputs[0]];
      return;
    }
    int start = place;
    if (launch.kind == Launch::Kind::kEpilogue) {
      Buffer& product = work_.buffers[buffer_of_[launch.product]];
      start = product.places.first;
      product.bytes = 0;
    }
    for (const ir::ValueId output : launch.outputs) Add(output, start);
    if (trace_.ops[place].kind == OpKind::kProduct) {
      AddScratch(place);
    } else {
      Overwrite(launch, start);
    }
  }

 private:
  void Add(ir::ValueId value, int first) {
    const Residence residence = trace_.values[value].residence;
    if (residence != Residence::kArena && residence != Residence::kSaved)
      return;
    Buffer buffer{
        {first, std::max(first, last_reads_[value])},
        static_cast<double>(trace_.function.TypeOf(value).byte_size()),
        trace_.values[value].like};
    buffer.is_saved = residence == Residence::kSaved;
    if (const int producer = producers_[value]; producer >= 0) {
      buffer.owner = trace_.ops[producer].owner;
      buffer.slot = trace_.ops[producer].slots.back();
    }
    buffer_of_[value] = static_cast<int>(work_.buffers.size());
    work_.buffers.push_back(buffer);
  }

  // A convolution pads a copy of its image. A product packs its second operand,
  // unless that was done at load: a matmul's in slabs, and Winograd's fivefold.
  void AddScratch(int place) {
    const TracedOp& op = trace_.ops[place];
    const ir::ValueIds& inputs = trace_.function.ops[place].inputs;
    const auto add = [&](size_t operand, double copies, double most) {
      const auto bytes = static_cast<double>(
          trace_.function.TypeOf(inputs[operand]).byte_size());
      work_.scratch.push_back({place, op.slots[operand], copies * bytes, most});
    };
    if (inputs.size() != 2) return;
    const bool is_conv = IsConvolution(*op.source);
    const bool is_winograd = UsesWinograd(*trace_.sources, *op.source);
    if (is_conv && op.source->attrs.IntList("pads_before") != Ints{0, 0}) {
      add(0, 1, is_winograd ? kSlabBytes : INFINITY);
    }
    if (work_.is_training ||
        trace_.values[inputs[1]].residence != Residence::kWeight) {
      add(1, is_winograd ? 5 : 1, is_conv ? 4 * kSlabBytes : kSlabBytes);
    }
  }

  void Overwrite(const Launch& launch, int start) {
    if (launch.outputs.empty() || buffer_of_[launch.outputs[0]] < 0) return;
    const bool moves_elements = std::ranges::any_of(launch.ops, [&](int index) {
      return trace_.ops[index].kind == OpKind::kView;
    });
    if (moves_elements) return;
    const double bytes = work_.buffers[buffer_of_[launch.outputs[0]]].bytes;
    for (const ir::ValueId input : launch.inputs) {
      if (buffer_of_[input] < 0) continue;
      Buffer& buffer = work_.buffers[buffer_of_[input]];
      if (buffer.bytes == bytes && buffer.places.last == launch.place() &&
          buffer.places.first < start) {
        buffer.places.last = start - 1;
        return;
      }
    }
  }

  const Trace& trace_;
  const std::vector<int> producers_;
  const std::vector<int> last_reads_;
  std::vector<int> buffer_of_;
  StepWork& work_;
};

}  // namespace

void PlaceBuffers(const Trace& trace, absl::Span<const Launch> launches,
                  StepWork& work) {
  work.op_places.resize(work.function->ops.size());
  for (const TracedOp& op : trace.ops) work.place_owners.push_back(op.owner);
  Placer placer(trace, launches, work);
  for (const Launch& launch : launches) placer.Place(launch);
}

}  // namespace regatta::cost
