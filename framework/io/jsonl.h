#ifndef REGATTA_FRAMEWORK_IO_JSONL_H_
#define REGATTA_FRAMEWORK_IO_JSONL_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "framework/io/samples.h"

namespace regatta {

inline constexpr int64_t kMaxJsonLineBytes = int64_t{1} << 28;

// An object whose values are numbers, or lists that are nested evenly. An array
// is int64, float64 if it has a fraction, or bool. A null is left out.
absl::StatusOr<Sample> ParseSample(std::string_view line);

// A sample for each line that is not blank. It keeps only where the lines are,
// and parses each as it is read.
absl::StatusOr<Samples> OpenJsonLines(const std::string& path);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_JSONL_H_
