#include "runtime/ranks/dump.h"

#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "ir/passes/print.h"

namespace regatta {

PassDump::PassDump(std::string folder, std::string prefix)
    : folder_(std::move(folder)), prefix_(std::move(prefix)) {}

ir::PassObserver PassDump::Observer() {
  if (folder_.empty()) return nullptr;
  return [this](std::string_view pass, const ir::Function& function) {
    if (status_.ok()) status_ = Write(pass, function);
  };
}

void PassDump::Add(std::string_view name, std::string_view text) {
  if (folder_.empty() || !status_.ok()) return;
  status_ =
      WriteFile(absl::StrCat(folder_, "/", prefix_, "-", name, ".txt"), text);
}

absl::Status PassDump::Write(std::string_view pass,
                             const ir::Function& function) {
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot make folder ", folder_, ": ", error.message()));
  }
  const std::string stem =
      absl::StrFormat("%s/%s-%02d-%s", folder_, prefix_, passes_++,
                      absl::StrReplaceAll(pass, {{" ", "_"}}));
  REGATTA_RETURN_IF_ERROR(WriteFile(stem + ".txt", ir::ToText(function)));
  return WriteFile(stem + ".dot", ir::ToDot(function));
}

}  // namespace regatta
