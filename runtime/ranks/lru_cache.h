#ifndef REGATTA_RUNTIME_RANKS_LRU_CACHE_H_
#define REGATTA_RUNTIME_RANKS_LRU_CACHE_H_

#include <algorithm>
#include <cstddef>
#include <list>
#include <memory>
#include <utility>

namespace regatta {

// The few values that were found or added last.
template <typename Key, typename Value>
class LruCache {
 public:
  static constexpr size_t kCapacity = 64;

  // Null if there is none.
  std::shared_ptr<Value> Find(const Key& key) {
    const auto found = std::ranges::find(latest_first_, key, &Entry::first);
    if (found == latest_first_.end()) return nullptr;
    latest_first_.splice(latest_first_.begin(), latest_first_, found);
    return found->second;
  }

  // Replaces any that has this key.
  void Add(Key key, std::shared_ptr<Value> value) {
    Erase(key);
    latest_first_.emplace_front(std::move(key), std::move(value));
    if (latest_first_.size() > kCapacity) latest_first_.pop_back();
  }

  void Erase(const Key& key) {
    if (Find(key) != nullptr) latest_first_.pop_front();
  }

 private:
  using Entry = std::pair<Key, std::shared_ptr<Value>>;

  std::list<Entry> latest_first_;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_LRU_CACHE_H_
