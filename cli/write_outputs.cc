#include "cli/write_outputs.h"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "cli/output.h"
#include "framework/base/escape.h"
#include "framework/base/status_macros.h"
#include "framework/io/npz.h"

namespace regatta::cli {
namespace {

// Paddle's own names have slashes, as in "save_infer_model/scale_0.tmp_0".
bool IsSafe(std::string_view name) {
  for (const std::string_view part : absl::StrSplit(name, '/')) {
    if (part.empty() || part == "." || part == "..") return false;
  }
  const bool has_drive = name.find(':') == 1 && name.find('/') != name.npos;
  return !has_drive && name.find('\\') == name.npos &&
         EscapeControls(name) == name;
}

std::string Flattened(std::string name) {
  std::ranges::replace_if(
      name, [](char c) { return !absl::ascii_isalnum(c) && c != '-'; }, '_');
  return name;
}

class MemberNames {
 public:
  // NumPy finds the member "x.npy" both as "x" and as "x.npy".
  bool Take(const std::string& name) {
    if (keys_.contains(name) || keys_.contains(name + ".npy")) return false;
    keys_.insert({name, name + ".npy"});
    return true;
  }

  std::string TakeOneLike(const std::string& name) {
    const std::string base = name.empty() ? "output" : Flattened(name);
    std::string unique = base;
    while (!Take(unique)) unique = absl::StrCat(base, "_", ++repeats_[base]);
    return unique;
  }

 private:
  std::set<std::string> keys_;
  std::map<std::string, int> repeats_;
};

}  // namespace

absl::Status WriteOutputs(const std::string& path,
                          absl::Span<const NamedTensor> outputs) {
  // A .pdmodel may fetch one var twice.
  std::map<std::string_view, const Tensor*> firsts;
  std::vector<NamedTensor> members;
  for (const NamedTensor& output : outputs) {
    const auto [first, is_new] = firsts.emplace(output.name, &output.tensor);
    if (is_new || *first->second != output.tensor) members.push_back(output);
  }
  // Those that can keep their names choose first.
  MemberNames names;
  std::vector<NamedTensor*> renamed;
  for (NamedTensor& member : members) {
    if (!IsSafe(member.name) || !names.Take(member.name)) {
      renamed.push_back(&member);
    }
  }
  std::string notice;
  for (NamedTensor* member : renamed) {
    const std::string name = names.TakeOneLike(member->name);
    absl::StrAppend(&notice, "Output '", EscapeControls(member->name),
                    "' is saved as '", name, "'\n");
    member->name = name;
  }
  REGATTA_RETURN_IF_ERROR(WriteNpz(path, members));
  Print(notice);
  return absl::OkStatus();
}

}  // namespace regatta::cli
