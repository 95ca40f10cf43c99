#ifndef REGATTA_RUNTIME_SESSION_RUNNER_CACHE_H_
#define REGATTA_RUNTIME_SESSION_RUNNER_CACHE_H_

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "auto_parallel/layout/layout.h"
#include "ops/import/import.h"
#include "runtime/executor/executable.h"
#include "runtime/session/compile.h"
#include "runtime/session/rank_runner.h"

namespace regatta {

struct ReadyStage {
  RankRunner runner;
  Handover next;
  bool takes_step = false;  // See ops::TakesStep.
};

// One rank's runners for the input sizes that it saw last. They share an arena
// and their packed weights.
class RunnerCache {
 public:
  static constexpr size_t kCapacity = 64;

  struct Key {
    ops::InputShapes shapes;
    size_t stage = 0;
    std::string history;  // Up to that stage. See stages.h.

    bool operator==(const Key&) const = default;
  };

  // Null if there is none.
  std::shared_ptr<ReadyStage> Find(const Key& key);

  // The workspace for a new runner of `compiled`. It is a new one if `compiled`
  // splits a weight in another way than the runners so far.
  std::shared_ptr<Workspace> WorkspaceFor(const CompiledModel& compiled);

  // Replaces any that has this key.
  std::shared_ptr<ReadyStage> Add(Key key, ReadyStage stage);

 private:
  std::list<std::pair<Key, std::shared_ptr<ReadyStage>>> latest_first_;
  std::shared_ptr<Workspace> workspace_ = NewWorkspace();
  std::map<std::string, Layout> weight_layouts_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_RUNNER_CACHE_H_
