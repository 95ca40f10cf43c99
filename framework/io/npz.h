#ifndef REGATTA_FRAMEWORK_IO_NPZ_H_
#define REGATTA_FRAMEWORK_IO_NPZ_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "framework/io/array_rows.h"

namespace regatta {

// Reads what numpy.savez or numpy.savez_compressed wrote, in the file's order.
absl::StatusOr<std::vector<NamedTensor>> ReadNpz(const std::string& path);

// The same arrays by name. Those that are not compressed stay in the file, once
// their checksums have been compared. A member that cannot be read is an error
// of its own.
absl::StatusOr<std::map<std::string, absl::StatusOr<ArrayRows>>> OpenNpz(
    const std::string& path);

// Writes the tensors in order, uncompressed, replacing the file atomically.
// Their names must differ.
absl::Status WriteNpz(const std::string& path,
                      absl::Span<const NamedTensor> tensors);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_NPZ_H_
