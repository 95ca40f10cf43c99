#ifndef REGATTA_RUNTIME_CHECKPOINT_FILES_H_
#define REGATTA_RUNTIME_CHECKPOINT_FILES_H_

// What a checkpoint's writer and reader agree on.

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace regatta {

inline constexpr std::string_view kManifestMagic = "regatta checkpoint ";

inline std::string ManifestPath(const std::string& checkpoint) {
  return absl::StrCat(checkpoint, "/manifest");
}

inline std::string ShardPath(const std::string& checkpoint, int rank) {
  return absl::StrCat(checkpoint, "/rank-", rank);
}

}  // namespace regatta

#endif  // REGATTA_RUNTIME_CHECKPOINT_FILES_H_
