#ifndef REGATTA_RUNTIME_SESSION_RUNNER_CACHE_H_
#define REGATTA_RUNTIME_SESSION_RUNNER_CACHE_H_

#include <cstddef>
#include <list>
#include <memory>
#include <string>
#include <utility>

#include "ops/import/import.h"
#include "runtime/session/compile.h"
#include "runtime/session/rank_runner.h"

namespace regatta {

struct ReadySegment {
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
    size_t segment = 0;
    std::string history;  // Up to that segment. See segments.h.

    bool operator==(const Key&) const = default;
  };

  // Null if there is none.
  std::shared_ptr<ReadySegment> Find(const Key& key);

  // Replaces any that has this key.
  std::shared_ptr<ReadySegment> Add(Key key, ReadySegment segment);

 private:
  std::list<std::pair<Key, std::shared_ptr<ReadySegment>>> latest_first_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_RUNNER_CACHE_H_
