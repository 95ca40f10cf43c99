#include "cli/flags.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

DEFINE_bool(json, false,
            "Print one JSON object, and all else to standard error");
DEFINE_string(mesh, "", "The devices, as 2x3 (axes x, y, z, w) or dp=2,tp=3");
DEFINE_string(out, "",
              "The file to write; for rule, the layouts wanted of its outputs");
DEFINE_string(shard, "", "Layouts by name or glob, as 'ids=[x,_];*.w_0=[_,y]'");
DEFINE_string(
    dtype, "float32",
    "The type of the elements, such as float32 (default) or bfloat16");
DEFINE_uint64(seed, 0, "For what is random: inputs, dropout and shuffling");

namespace regatta::cli {

absl::StatusOr<ProcessMesh> MeshFromFlag() {
  if (FLAGS_mesh.empty()) {
    return absl::InvalidArgumentError(
        "--mesh is needed, such as --mesh=2x2, or --mesh=1 for one device");
  }
  return OfFlag("--mesh", ProcessMesh::Parse(FLAGS_mesh));
}

bool IsGiven(const char* flag) {
  return !gflags::GetCommandLineFlagInfoOrDie(flag).is_default;
}

std::vector<std::string_view> Joined(
    std::vector<std::string_view> first,
    const std::vector<std::string_view>& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

absl::Status Require(
    std::initializer_list<std::pair<bool, std::string_view>> rules) {
  for (const auto& [holds, message] : rules) {
    if (!holds) return absl::InvalidArgumentError(message);
  }
  return absl::OkStatus();
}

std::vector<std::string> SplitList(std::string_view text) {
  std::vector<std::string> items =
      absl::StrSplit(text, absl::ByAnyChar(",;"), absl::SkipWhitespace());
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
}

absl::StatusOr<int> ParseChoice(std::string_view flag, std::string_view value,
                                const std::vector<std::string_view>& choices) {
  for (int i = 0; i < std::ssize(choices); ++i) {
    if (absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(value), choices[i]))
      return i;
  }
  return absl::InvalidArgumentError(absl::StrCat(flag, " must be ",
                                                 absl::StrJoin(choices, " or "),
                                                 ", not '", value, "'"));
}

}  // namespace regatta::cli
