#ifndef REGATTA_RUNTIME_RANKS_POSIX_H_
#define REGATTA_RUNTIME_RANKS_POSIX_H_

#include <cstddef>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace regatta {

// "cannot `action`" and the meaning of errno, as a failed run.
absl::Status SystemError(std::string_view action);

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.Release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  bool valid() const { return number_ >= 0; }
  int get() const { return number_; }
  int Release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

// A file in memory that has no name, so nothing can be left behind.
absl::StatusOr<Descriptor> MakeMemoryFile(std::string_view contents);

// The contents of a file.
class Mapping {
 public:
  static absl::StatusOr<Mapping> Of(const Descriptor& file);
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  ~Mapping();

  std::string_view bytes() const { return bytes_; }

 private:
  explicit Mapping(std::string_view bytes) : bytes_(bytes) {}

  std::string_view bytes_;
};

// Whether `descriptor` can be read, or has closed, within `seconds`.
bool AwaitReadable(const Descriptor& descriptor, double seconds);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_POSIX_H_
