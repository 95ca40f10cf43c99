#include "auto_parallel/step/pipeline_schedule.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"

namespace regatta {
namespace {

constexpr int64_t kMaxTasks = int64_t{1} << 24;

// The forward tasks that a stage runs before it alternates.
int64_t WarmUpTasks(int stages, int interleave, int stage) {
  const int64_t later_stages = stages - stage - 1;
  if (interleave == 1) return later_stages;
  return 2 * later_stages + int64_t{interleave - 1} * stages;
}

std::vector<PipelineTask> OrderOfStage(int stages, int interleave,
                                       int64_t microbatches, int stage,
                                       bool has_backward) {
  // Microbatches go through a stage's chunks in groups, one for each stage.
  const auto nth = [&](int64_t index, bool backward) {
    const int turn = static_cast<int>(index / stages % interleave);
    return PipelineTask{
        (backward ? interleave - 1 - turn : turn) * stages + stage,
        index / stages / interleave * stages + index % stages, backward};
  };
  // A last group that is not full leaves gaps where its others would be.
  const int64_t total =
      (microbatches + stages - 1) / stages * stages * interleave;
  const int64_t warm_up = WarmUpTasks(stages, interleave, stage);
  std::vector<PipelineTask> tasks;
  tasks.reserve(2 * total);
  int64_t forward = 0;
  for (int64_t backward = 0; backward < total; ++backward) {
    while (forward < total && forward <= backward + warm_up) {
      tasks.push_back(nth(forward++, false));
    }
    tasks.push_back(nth(backward, true));
  }
  std::erase_if(tasks, [&](const PipelineTask& task) {
    return task.microbatch >= microbatches || (task.backward && !has_backward);
  });
  return tasks;
}

// A microbatch's tasks form a chain, forward through the chunks and then back.
class Chains {
 public:
  Chains(int stages, absl::Span<const ChunkTimes> chunks, int64_t microbatches)
      : stages_(stages), chunks_(chunks), heads_(microbatches) {}

  // Gives the task its times, if it is next in its chain.
  bool TryRun(PipelineTask& task, double stage_free) {
    Head& head = heads_[task.microbatch];
    const int count = static_cast<int>(chunks_.size());
    if (head.done !=
        (task.backward ? 2 * count - 1 - task.chunk : task.chunk)) {
      return false;
    }
    const int link = task.backward ? task.chunk : task.chunk - 1;
    const bool is_sent = stages_ > 1 && link >= 0 && link < count - 1;
    const ChunkTimes& times = chunks_[task.chunk];
    task.start = std::max(stage_free,
                          head.time + (is_sent ? chunks_[link].transfer : 0));
    task.end = task.start + (task.backward ? times.backward : times.forward);
    head = {head.done + 1, task.end};
    return true;
  }

 private:
  struct Head {
    int done = 0;
    double time = 0;
  };

  int stages_;
  absl::Span<const ChunkTimes> chunks_;
  std::vector<Head> heads_;
};

}  // namespace

absl::StatusOr<std::vector<std::vector<PipelineTask>>> SchedulePipeline(
    int stages, absl::Span<const ChunkTimes> chunks, int64_t microbatches,
    bool has_backward) {
  const int interleave = static_cast<int>(chunks.size()) / stages;
  if (microbatches > kMaxTasks / 2 / std::ssize(chunks)) {
    return absl::InvalidArgumentError(
        absl::StrCat(microbatches, " microbatches of ", chunks.size(),
                     " chunks pass the limit of ", kMaxTasks, " tasks"));
  }
  std::vector<std::vector<PipelineTask>> tasks;
  std::vector<int> woken;
  for (int stage = 0; stage < stages; ++stage) {
    tasks.push_back(
        OrderOfStage(stages, interleave, microbatches, stage, has_backward));
    woken.push_back(stage);
  }
  Chains chains(stages, chunks, microbatches);
  std::vector<size_t> done(stages);
  while (!woken.empty()) {
    const int stage = woken.back();
    woken.pop_back();
    std::vector<PipelineTask>& own = tasks[stage];
    size_t& next = done[stage];
    while (next < own.size() &&
           chains.TryRun(own[next], next > 0 ? own[next - 1].end : 0)) {
      woken.push_back((stage + (own[next++].backward ? stages - 1 : 1)) %
                      stages);
    }
  }
  for (int stage = 0; stage < stages; ++stage) {
    if (done[stage] < tasks[stage].size()) {
      return absl::InternalError("the pipeline's schedule cannot finish");
    }
  }
  return tasks;
}

int64_t MaxLiveTasks(int stages, int interleave, int64_t microbatches,
                     int stage) {
  return std::min(WarmUpTasks(stages, interleave, stage) + 1,
                  microbatches * interleave);
}

}  // namespace regatta
