#include "runtime/session/runner_cache.h"

#include <algorithm>

namespace regatta {

std::shared_ptr<ReadySegment> RunnerCache::Find(const Key& key) {
  const auto found = std::ranges::find_if(
      latest_first_, [&](const auto& entry) { return entry.first == key; });
  if (found == latest_first_.end()) return nullptr;
  latest_first_.splice(latest_first_.begin(), latest_first_, found);
  return found->second;
}

std::shared_ptr<ReadySegment> RunnerCache::Add(Key key, ReadySegment segment) {
  if (Find(key) != nullptr) latest_first_.pop_front();
  latest_first_.emplace_front(
      std::move(key), std::make_shared<ReadySegment>(std::move(segment)));
  if (latest_first_.size() > kCapacity) latest_first_.pop_back();
  return latest_first_.front().second;
}

}  // namespace regatta
