#include "runtime/cuda/stream_plan.h"

#include <algorithm>
#include <array>
#include <bit>
#include <iterator>
#include <numeric>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "framework/base/status_macros.h"
#include "ir/analysis/arena_plan.h"
#include "ir/core/control_flow.h"
#include "ops/cuda/kernel.h"
#include "runtime/cuda/stream_order.h"
#include "runtime/lower/order.h"

namespace regatta::cuda {
namespace {

using Kind = ir::MemoryUse::Kind;
using Space = Place::Space;

// Further names share these.
constexpr int kNamedStreams = 14;
constexpr int kFirstNamedStream = 2;
constexpr int kMostStreams = kFirstNamedStream + kNamedStreams;

class Planner {
 public:
  Planner(const ir::Function& function, std::vector<ir::MemoryUse> uses,
          const ir::CallerBuffers& caller)
      : function_(function),
        ops_(function.ops),
        uses_(std::move(uses)),
        caller_(caller) {}

  absl::StatusOr<StreamPlan> Plan() && {
    ChooseStreams();
    Assign();
    REGATTA_RETURN_IF_ERROR(PlaceBuffers());
    PlaceValues();
    ListTasks();
    OrderStreams(absl::MakeSpan(plan_.tasks));
    return std::move(plan_);
  }

 private:
  int count() const { return static_cast<int>(ops_.size()); }
  bool Runs(int op) const { return uses_[op].kind == Kind::kKernel; }
  bool IsAlias(int op) const { return uses_[op].kind == Kind::kAlias; }
  static bool IsStart(const ir::Op& op) {
    return ReshardPartOf(op) == ReshardPart::kStart;
  }

  // Collectives count as the main stream's here: their buffers are kept from
  // the start to the wait anyway. Control flow asks the host, which waits
  // there.
  void ChooseStreams() {
    absl::flat_hash_map<std::string_view, int> named;
    for (const ir::Op& op : ops_) {
      int& stream = streams_.emplace_back(kMainStream);
      if (op.origin == nullptr || op.origin->execution_stream.empty() ||
          IsStart(op) || ir::IsControlFlow(op)) {
        continue;
      }
      const int next = kFirstNamedStream + named.size() % kNamedStreams;
      stream =
          named.try_emplace(op.origin->execution_stream, next).first->second;
    }
  }

  // To write over what another stream reads, an op would have to wait for it.
  void Assign() {
    std::vector<ir::ValueId> roots(function_.values.size());
    std::iota(roots.begin(), roots.end(), 0);
    std::vector<unsigned> readers(roots.size());
    for (int op = 0; op < count(); ++op) {
      if (IsAlias(op)) roots[ops_[op].outputs[0]] = roots[ops_[op].inputs[0]];
      if (!Runs(op)) continue;
      for (const ir::ValueId input : ops_[op].inputs) {
        readers[roots[input]] |= 1U << streams_[op];
      }
    }
    for (int op = 0; op < count(); ++op) {
      std::erase_if(uses_[op].may_overwrite, [&](std::pair<int, int> pair) {
        return !std::has_single_bit(
            readers[roots[ops_[op].inputs[pair.first]]]);
      });
    }
    assigned_ = ir::AssignBuffers(function_, uses_, caller_);
  }

  // For each op, the ops of the main stream that it may run alongside.
  std::vector<ir::LiveRange> FindWindows() const {
    const std::vector<int> producers = function_.Producers();
    std::vector<std::vector<int>> before(ops_.size());
    std::vector<ir::LiveRange> windows(ops_.size(), {0, count()});
    std::array<int, kMostStreams> latest{};
    latest.fill(-1);
    const auto is_main = [&](int op) {
      return Runs(op) && streams_[op] == kMainStream;
    };
    for (int op = 0; op < count(); ++op) {
      for (const ir::ValueId input : ops_[op].inputs) {
        before[op].push_back(producers[input]);
      }
      if (Runs(op)) {
        before[op].push_back(std::exchange(latest[streams_[op]], op));
      }
      std::erase(before[op], -1);
      for (const int other : before[op]) {
        windows[op].first =
            std::max(windows[op].first,
                     is_main(other) ? other + 1 : windows[other].first);
      }
    }
    for (int op = count() - 1; op >= 0; --op) {
      if (is_main(op)) windows[op] = {op, op};
      for (const int other : before[op]) {
        windows[other].last = std::min(windows[other].last, windows[op].last);
      }
    }
    return windows;
  }

  template <typename Visit>
  void ForEachUse(Visit visit) const {
    for (int op = 0; op < count(); ++op) {
      if (!Runs(op)) continue;
      const auto use = [&](int buffer) {
        if (buffer >= assigned_.caller_count) visit(op, buffer);
      };
      for (const ir::ValueId v : ops_[op].inputs) use(assigned_.of_value[v]);
      for (const ir::ValueId v : ops_[op].outputs) use(assigned_.of_value[v]);
      use(assigned_.of_scratch[op]);
    }
  }

  // A buffer that only one stream uses lies in that stream's part of the arena.
  // The others lie in the main stream's, and are kept for as long as any stream
  // might be using them, so that reusing memory makes no stream wait.
  absl::Status PlaceBuffers() {
    std::vector<ir::Buffer>& buffers = assigned_.buffers;
    std::vector<unsigned> users(buffers.size());
    ForEachUse(
        [&](int op, int buffer) { users[buffer] |= 1U << streams_[op]; });
    const std::vector<ir::LiveRange> windows = FindWindows();
    ForEachUse([&](int op, int buffer) {
      if (std::has_single_bit(users[buffer])) return;
      ir::LiveRange& range = buffers[buffer].range;
      range = {std::min(range.first, windows[op].first),
               std::max(range.last, windows[op].last)};
    });

    std::array<std::vector<int>, kMostStreams> parts;
    for (int i = assigned_.caller_count; i < std::ssize(buffers); ++i) {
      const bool is_private = std::has_single_bit(users[i]);
      parts[is_private ? std::countr_zero(users[i]) : kMainStream].push_back(i);
    }
    offsets_.resize(buffers.size());
    for (const std::vector<int>& part : parts) {
      std::vector<ir::Buffer> members;
      members.reserve(part.size());
      for (const int i : part) {
        members.push_back({Aligned(buffers[i].bytes), buffers[i].range});
      }
      REGATTA_ASSIGN_OR_RETURN(const ir::ArenaPlan arena,
                               ir::PlanArena(members));
      for (size_t i = 0; i < part.size(); ++i) {
        offsets_[part[i]] = plan_.arena_bytes + arena.offsets[i];
      }
      plan_.arena_bytes += arena.bytes;
    }
    return absl::OkStatus();
  }

  Place PlaceOf(int buffer, int64_t bytes) const {
    if (buffer < assigned_.caller_count) return {Space::kCaller, buffer, bytes};
    return {Space::kArena, offsets_[buffer], bytes};
  }

  void PlaceValues() {
    std::vector<Place>& places = plan_.places;
    places.resize(function_.values.size());
    const auto bytes = [&](ir::ValueId v) {
      return function_.TypeOf(v).byte_size();
    };
    for (ir::ValueId value = 0; value < std::ssize(places); ++value) {
      const int buffer = assigned_.of_value[value];
      if (buffer >= 0) places[value] = PlaceOf(buffer, bytes(value));
    }
    for (int i = 0; i < std::ssize(function_.parameters); ++i) {
      const ir::ValueId value = function_.parameters[i].value;
      places[value] = {Space::kParameter, i, bytes(value)};
    }
    for (int op = 0; op < count(); ++op) {
      if (Runs(op)) continue;
      const ir::ValueId value = ops_[op].outputs[0];
      if (IsAlias(op)) {
        places[value] = places[ops_[op].inputs[0]];
      } else {
        places[value] = {Space::kConstants, plan_.constant_bytes, bytes(value)};
        plan_.constant_bytes += Aligned(bytes(value));
      }
    }
  }

  void ListTasks() {
    std::vector<Task>& tasks = plan_.tasks;
    tasks.emplace_back();
    for (int index = 0; index < count(); ++index) {
      if (!Runs(index)) continue;
      const ir::Op& op = ops_[index];
      Task& task = tasks.emplace_back(
          index, IsStart(op) ? kCollectiveStream : streams_[index]);
      for (const ir::ValueId v : op.inputs)
        task.reads.push_back(plan_.places[v]);
      for (const ir::ValueId v : op.outputs)
        task.writes.push_back(plan_.places[v]);
      if (const int buffer = assigned_.of_scratch[index]; buffer >= 0) {
        task.scratch = PlaceOf(buffer, uses_[index].scratch_bytes);
      }
    }
    const std::vector<int>& targets = assigned_.destinations;
    const auto outputs =
        absl::MakeConstSpan(function_.outputs).last(targets.size());
    for (size_t i = 0; i < targets.size(); ++i) {
      const ir::ValueId value = outputs[i].value;
      const Place& place = plan_.places[value];
      if (assigned_.of_value[value] == targets[i] || place.bytes == 0) continue;
      tasks.push_back(
          {.reads = {place}, .writes = {PlaceOf(targets[i], place.bytes)}});
    }
    tasks.emplace_back();
  }

  const ir::Function& function_;
  const std::vector<ir::Op>& ops_;
  std::vector<ir::MemoryUse> uses_;
  const ir::CallerBuffers& caller_;
  std::vector<int> streams_;  // For each op.
  ir::BufferAssignment assigned_;
  std::vector<int64_t> offsets_;  // For each buffer.
  StreamPlan plan_;
};

}  // namespace

int64_t Aligned(int64_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

absl::StatusOr<StreamPlan> PlanStreams(const ir::Function& function,
                                       std::vector<ir::MemoryUse> uses,
                                       const ir::CallerBuffers& caller) {
  return Planner(function, std::move(uses), caller).Plan();
}

}  // namespace regatta::cuda
