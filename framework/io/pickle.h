#ifndef REGATTA_FRAMEWORK_IO_PICKLE_H_
#define REGATTA_FRAMEWORK_IO_PICKLE_H_

// Reads a Python pickle of plain data. Nothing in it is ever run: an opcode
// that names, builds or calls an object is refused like any other unknown one.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace regatta {

inline constexpr int64_t kMaxPickleBytes = int64_t{16} << 20;

using PickledFlags = std::map<std::string, std::map<std::string, bool>>;

// The bools of a dict of dicts, in protocols 2 to 5. Keys are strings. Values
// that are strings, dicts or None are left out.
absl::StatusOr<PickledFlags> ParsePickledFlags(std::string_view bytes);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_PICKLE_H_
