#ifndef REGATTA_FRAMEWORK_IO_SAMPLES_H_
#define REGATTA_FRAMEWORK_IO_SAMPLES_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "framework/base/tensor.h"

namespace regatta {

// One row of the data. A value that is no array of numbers is an error only for
// whoever needs it.
using Sample = std::map<std::string, absl::StatusOr<Tensor>, std::less<>>;

// Rows that are read one at a time, and may differ in their sizes.
struct Samples {
  int64_t count = 0;
  std::function<absl::StatusOr<Sample>(int64_t row)> read;

  // Where each row is in its file, counting from 1. Null if there is no file.
  std::shared_ptr<const std::vector<int64_t>> lines;
};

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_SAMPLES_H_
