#ifndef REGATTA_PADDLE2CINN_CPU_DISK_CACHE_H_
#define REGATTA_PADDLE2CINN_CPU_DISK_CACHE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace regatta::cinn {

// Sixteen hex digits, the same in every process.
std::string StableHash(std::string_view bytes);

// $REGATTA_CACHE_DIR, or else regatta/kernels in $XDG_CACHE_HOME or ~/.cache.
// Empty if there is no home either.
std::string DefaultCacheFolder();

// Bytes by key, in a folder that one user's processes may share. Nothing here
// fails: an entry that cannot be written, is damaged, or could have been
// written by another user, is just not found.
class DiskCache {
 public:
  // With an empty `folder`, nothing is kept.
  DiskCache(std::string folder, int64_t max_bytes)
      : folder_(std::move(folder)), max_bytes_(max_bytes) {}

  std::optional<std::string> Find(std::string_view key) const;

  // Makes room by removing the entries that were used longest ago.
  void Put(std::string_view key, std::string_view value);

 private:
  std::string PathOf(std::string_view key) const;
  void Trim();

  std::string folder_;
  int64_t max_bytes_;
  int64_t room_ = 0;  // What may be added before the folder is measured again.
};

}  // namespace regatta::cinn

#endif  // REGATTA_PADDLE2CINN_CPU_DISK_CACHE_H_
