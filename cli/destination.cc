#include "cli/destination.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <string_view>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace regatta::cli {

absl::Status CheckDestination(const std::string& path,
                              absl::Span<const std::string> sources) {
  const auto refuse = [&](std::string_view cause) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot write ", path, ": ", cause));
  };
  std::error_code error;
  for (const std::string& source : sources) {
    if (std::filesystem::equivalent(path, source, error)) {
      return refuse("this command reads it");
    }
  }
  if (std::filesystem::is_directory(path, error))
    return refuse("it is a folder");
  const std::filesystem::path folder =
      std::filesystem::absolute(path, error).parent_path() / ".";
  if (access(folder.c_str(), W_OK) != 0) return refuse(std::strerror(errno));
  return absl::OkStatus();
}

}  // namespace regatta::cli
