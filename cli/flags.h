#ifndef REGATTA_CLI_FLAGS_H_
#define REGATTA_CLI_FLAGS_H_

// The flags that several commands share, and helpers for reading any.

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/layout/process_mesh.h"
#include "framework/base/status_macros.h"
#include "gflags/gflags.h"

DECLARE_bool(json);
DECLARE_string(mesh);
DECLARE_string(out);
DECLARE_string(shard);
DECLARE_string(dtype);
DECLARE_uint64(seed);

namespace regatta::cli {

// An error if --mesh is malformed or missing.
absl::StatusOr<ProcessMesh> MeshFromFlag();

// Whether the user set the flag with this name, as defined.
bool IsGiven(const char* flag);

// Two lists of flags' names as one.
std::vector<std::string_view> Joined(std::vector<std::string_view> first,
                                     const std::vector<std::string_view>& rest);

// Refuses with the message of the first rule that does not hold.
absl::Status Require(
    std::initializer_list<std::pair<bool, std::string_view>> rules);

// Names the flag in an error.
template <typename T>
absl::StatusOr<T> OfFlag(std::string_view flag, absl::StatusOr<T> value) {
  if (!value.ok()) return Annotate(value.status(), flag);
  return value;
}

// The items of a flag's list, which commas or semicolons separate.
std::vector<std::string> SplitList(std::string_view text);

// The position of a flag's value among `choices`, in any letter case.
absl::StatusOr<int> ParseChoice(std::string_view flag, std::string_view value,
                                const std::vector<std::string_view>& choices);

}  // namespace regatta::cli

#endif  // REGATTA_CLI_FLAGS_H_
