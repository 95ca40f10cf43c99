#include "framework/base/match_names.h"

#include <fnmatch.h>

#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"

namespace regatta {

absl::Status MatchNames(const NameList& patterns, const NameList& names,
                        absl::FunctionRef<void(size_t, size_t)> found) {
  constexpr size_t kMaxGlobs = 1024;
  constexpr size_t kMaxGlobBytes = 65536;
  if (patterns.empty()) return absl::OkStatus();
  absl::flat_hash_map<std::string_view, size_t> indices(names.size());
  for (size_t i = 0; i < names.size(); ++i) indices.try_emplace(*names[i], i);
  const auto is_glob = [&](const std::string& pattern) {
    return pattern.find_first_of("*?[\\") != std::string::npos &&
           !indices.contains(pattern);
  };

  size_t globs = 0;
  size_t bytes = 0;
  for (const std::string* pattern : patterns) {
    if (!is_glob(*pattern)) continue;
    ++globs;
    bytes += pattern->size();
  }
  if (globs > kMaxGlobs) {
    return absl::InvalidArgumentError(
        absl::StrCat(globs, " globs are more than the limit of ", kMaxGlobs,
                     "; whole names have none"));
  }
  if (bytes > kMaxGlobBytes) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the globs are longer than the limit of ", kMaxGlobBytes, " bytes"));
  }

  for (size_t i = 0; i < patterns.size(); ++i) {
    const std::string& pattern = *patterns[i];
    if (is_glob(pattern)) {
      for (size_t name = 0; name < names.size(); ++name) {
        if (fnmatch(pattern.c_str(), names[name]->c_str(), 0) == 0) {
          found(i, name);
        }
      }
    } else if (const auto name = indices.find(pattern); name != indices.end()) {
      found(i, name->second);
    }
  }
  return absl::OkStatus();
}

}  // namespace regatta
