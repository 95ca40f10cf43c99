#include "auto_parallel/partition/tasks/actions.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "auto_parallel/step/pipeline_schedule.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

// A value that another stage reads: its task, and the first to read it there.
struct Crossing {
  ir::ValueId value;
  int from_task;
  int to_task;
};

std::vector<Crossing> FindCrossings(absl::Span<const Task> tasks, int stages) {
  const int chunks = static_cast<int>(tasks.size()) / 2;
  absl::flat_hash_map<ir::ValueId, int> producers;
  std::map<std::pair<ir::ValueId, int>, Crossing> by_stage;
  for (int i = 0; i < 2 * chunks; ++i) {
    const int chunk = i < chunks ? i : 2 * chunks - 1 - i;
    const int task = TaskIndex(chunk, i >= chunks);
    for (const Port& port : tasks[task].inputs) {
      if (port.kind != Port::Kind::kValue) continue;
      const int from = producers.at(port.index);
      if (from / 2 % stages == chunk % stages) continue;
      by_stage.insert({{port.index, chunk % stages}, {port.index, from, task}});
    }
    for (const Port& port : tasks[task].outputs) {
      if (port.kind == Port::Kind::kValue) producers[port.index] = task;
    }
  }
  std::vector<Crossing> crossings;
  crossings.reserve(by_stage.size());
  for (const auto& [key, crossing] : by_stage) crossings.push_back(crossing);
  return crossings;
}

struct Event {
  // At one time, messages start, then are waited for, and then a task runs.
  enum Phase : uint8_t { kStart, kWait, kRun };

  std::tuple<double, Phase, int> order;
  Action action;
};

// Of one round, in order. Its messages are numbered from `messages` on.
std::vector<Event> RoundEvents(
    absl::Span<const Task> round,
    const std::vector<std::vector<PipelineTask>>& schedule, int stage,
    int64_t microbatches, int& messages) {
  const int stages = static_cast<int>(schedule.size());
  std::vector<std::vector<const PipelineTask*>> timed(
      round.size(), std::vector<const PipelineTask*>(microbatches));
  for (const std::vector<PipelineTask>& tasks : schedule) {
    for (const PipelineTask& task : tasks) {
      timed[TaskIndex(task.chunk, task.backward)][task.microbatch] = &task;
    }
  }

  std::vector<Event> events;
  for (const PipelineTask& task : schedule[stage]) {
    events.push_back({{task.start, Event::kRun, 0},
                      {Action::Kind::kRun, task.microbatch,
                       TaskIndex(task.chunk, task.backward)}});
  }
  const std::vector<Crossing> crossings = FindCrossings(round, stages);
  for (int i = 0; i < std::ssize(crossings); ++i) {
    const Crossing& crossing = crossings[i];
    const int from = crossing.from_task / 2 % stages;
    const int to = crossing.to_task / 2 % stages;
    if (from != stage && to != stage) continue;
    const bool sends = from == stage;
    for (int64_t microbatch = 0; microbatch < microbatches; ++microbatch) {
      const PipelineTask& reader = *timed[crossing.to_task][microbatch];
      Action action{
          .kind = sends ? Action::Kind::kSend : Action::Kind::kReceive,
          .microbatch = microbatch,
          .message = messages++,
          .value = crossing.value,
          .other_stage = sends ? to : from};
      events.push_back(
          {{timed[crossing.from_task][microbatch]->end, Event::kStart, i},
           action});
      // The sender waits only when the message has long arrived.
      action.kind = Action::Kind::kWait;
      events.push_back(
          {{sends ? reader.end : reader.start, Event::kWait, i}, action});
    }
  }
  std::ranges::sort(events, {}, &Event::order);
  return events;
}

}  // namespace

absl::StatusOr<std::vector<Action>> StageActions(const StepLayout& layout,
                                                 int stages, int stage,
                                                 int64_t microbatches) {
  const int tasks = static_cast<int>(layout.tasks.size()) / layout.rounds;
  REGATTA_ASSIGN_OR_RETURN(
      const auto schedule,
      SchedulePipeline(stages, std::vector<ChunkTimes>(tasks / 2), microbatches,
                       layout.trains));
  std::vector<Action> actions;
  int messages = 0;
  for (int round = 0; round < layout.rounds; ++round) {
    const int first = round * tasks;
    for (const Event& event :
         RoundEvents(absl::MakeSpan(layout.tasks).subspan(first, tasks),
                     schedule, stage, microbatches, messages)) {
      Action& action = actions.emplace_back(event.action);
      action.round = round;
      action.task += first;
    }
  }
  return actions;
}

}  // namespace regatta
