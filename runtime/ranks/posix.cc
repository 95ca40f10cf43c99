#include "runtime/ranks/posix.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace regatta {

absl::Status SystemError(std::string_view action) {
  const int error = errno;
  return absl::UnavailableError(
      absl::ErrnoToStatus(error, absl::StrCat("cannot ", action)).message());
}

Descriptor::~Descriptor() {
  if (valid()) close(number_);
}

absl::StatusOr<Descriptor> MakeMemoryFile(std::string_view contents) {
  Descriptor file(memfd_create("regatta", MFD_CLOEXEC));
  if (!file.valid()) return SystemError("make a file in memory");
  while (!contents.empty()) {
    const ssize_t written =
        TEMP_FAILURE_RETRY(write(file.get(), contents.data(), contents.size()));
    if (written < 0) return SystemError("write a file in memory");
    contents.remove_prefix(written);
  }
  return file;
}

absl::StatusOr<Mapping> Mapping::Of(const Descriptor& file) {
  struct stat facts{};
  if (fstat(file.get(), &facts) != 0) return SystemError("map a message");
  const auto size = static_cast<size_t>(facts.st_size);
  if (size == 0) return Mapping({});
  void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (data == MAP_FAILED) return SystemError("map a message");
  return Mapping({static_cast<const char*>(data), size});
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

bool AwaitReadable(const Descriptor& descriptor, double seconds) {
  pollfd request{descriptor.get(), POLLIN};
  return TEMP_FAILURE_RETRY(
             poll(&request, 1, static_cast<int>(seconds * 1000))) > 0;
}

}  // namespace regatta
