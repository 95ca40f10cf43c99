#include "paddle2cinn/cpu/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "framework/io/file_parts.h"

// An entry is kMagic, the hash of all the rest, the key, a zero and the value.

namespace regatta::cinn {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMagic = "regatta kernel 1\n";
constexpr std::string_view kExtension = ".regatta-kernel";
constexpr size_t kHashSize = 16;

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Whoever can write an entry can run code as this user.
bool OnlyWeCanWrite(const struct stat& status) {
  return status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

bool IsSafeFolder(const std::string& folder) {
  struct stat status = {};
  return stat(folder.c_str(), &status) == 0 && OnlyWeCanWrite(status);
}

// Judges the file that it has opened, since a path can be led elsewhere.
std::optional<std::string> ReadEntry(const std::string& path,
                                     int64_t max_bytes) {
  const int file =
      open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (file < 0) return std::nullopt;
  const absl::Cleanup closer = [file] { close(file); };
  struct stat status = {};
  if (fstat(file, &status) != 0 || !OnlyWeCanWrite(status) ||
      status.st_size > max_bytes) {
    return std::nullopt;
  }
  std::string contents(status.st_size, '\0');
  if (read(file, contents.data(), contents.size()) != status.st_size) {
    return std::nullopt;
  }
  return contents;
}

// With its missing parents, whatever the umask allows others.
void MakePrivateFolder(const std::string& folder) {
  fs::path start;
  for (const fs::path& part : fs::path(folder)) {
    mkdir((start /= part).c_str(), S_IRWXU);
  }
}

struct Entry {
  fs::file_time_type used;
  int64_t bytes;
  fs::path path;
};

// The folder may hold other files too, and other processes may be changing it.
std::vector<Entry> ListEntries(const std::string& folder) {
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    if (file->path().extension() != kExtension) continue;
    std::error_code gone;
    const fs::file_time_type used = file->last_write_time(gone);
    const auto bytes = static_cast<int64_t>(file->file_size(gone));
    if (!gone) entries.push_back({used, bytes, file->path()});
  }
  return entries;
}

}  // namespace

std::string StableHash(std::string_view bytes) {
  uint64_t hash = 0xCBF29CE484222325;  // FNV-1a.
  for (const char byte : bytes) {
    hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001B3;
  }
  return absl::StrCat(absl::Hex(hash, absl::kZeroPad16));
}

std::string DefaultCacheFolder() {
  if (std::string own = Variable("REGATTA_CACHE_DIR"); !own.empty()) return own;
  if (const std::string xdg = Variable("XDG_CACHE_HOME"); !xdg.empty()) {
    return xdg + "/regatta/kernels";
  }
  const std::string home = Variable("HOME");
  return home.empty() ? "" : home + "/.cache/regatta/kernels";
}

std::string DiskCache::PathOf(std::string_view key) const {
  return absl::StrCat(folder_, "/", StableHash(key), kExtension);
}

std::optional<std::string> DiskCache::Find(std::string_view key) const {
  if (!IsSafeFolder(folder_)) return std::nullopt;
  const std::string path = PathOf(key);
  const std::optional<std::string> file = ReadEntry(path, max_bytes_);
  if (!file.has_value()) return std::nullopt;
  std::string_view rest = *file;
  if (!absl::ConsumePrefix(&rest, kMagic) || rest.size() < kHashSize ||
      !absl::ConsumePrefix(&rest, StableHash(rest.substr(kHashSize))) ||
      !absl::ConsumePrefix(&rest, key) || !rest.starts_with('\0')) {
    return std::nullopt;
  }
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return std::string(rest.substr(1));
}

void DiskCache::Put(std::string_view key, std::string_view value) {
  MakePrivateFolder(folder_);
  if (!IsSafeFolder(folder_)) return;
  const std::string rest = absl::StrCat(key, std::string(1, '\0'), value);
  const std::string entry = absl::StrCat(kMagic, StableHash(rest), rest);
  if (!WritePrivateFile(PathOf(key), entry).ok()) return;
  room_ -= std::ssize(entry);
  if (room_ < 0) Trim();
}

// Goes well below the limit, so that the folder is seldom listed.
void DiskCache::Trim() {
  std::vector<Entry> entries = ListEntries(folder_);
  std::ranges::sort(entries, std::ranges::greater(), &Entry::used);
  room_ = max_bytes_ / 4;
  int64_t total = room_;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    std::error_code ignored;
    if (total > max_bytes_) fs::remove(entry.path, ignored);
  }
}

}  // namespace regatta::cinn
