#ifndef REGATTA_FRAMEWORK_IO_NPZ_H_
#define REGATTA_FRAMEWORK_IO_NPZ_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"

namespace regatta {

// Reads what numpy.savez or numpy.savez_compressed wrote, in the file's order.
absl::StatusOr<std::vector<NamedTensor>> ReadNpz(const std::string& path);

// Writes the tensors in order, uncompressed, replacing the file atomically.
// Their names must differ.
absl::Status WriteNpz(const std::string& path,
                      absl::Span<const NamedTensor> tensors);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_NPZ_H_
