#ifndef REGATTA_TESTS_FUZZ_TARGET_H_
#define REGATTA_TESTS_FUZZ_TARGET_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace regatta::fuzz {

using Seeds = std::vector<std::string>;

// A parser under test. Both functions may use `folder` for files of their own.
struct Target {
  // Inputs that it accepts, from the project's own writers.
  absl::StatusOr<Seeds> (*seeds)(const std::string& folder);

  // Parses any bytes, and checks what that gives. See IsFault.
  absl::Status (*run)(std::string_view bytes, const std::string& folder);
};

Target Arrays();
Target Checkpoints();
Target Clusters();
Target Configs();
Target Layouts();
Target Pickles();
Target Plans();
Target Programs();
Target SafetensorsFiles();
Target Weights();

// A parser may accept its input or refuse it as bad input, and nothing else.
bool IsFault(const absl::Status& status);

// A fault that says what was `expected`, unless that `holds`.
absl::Status Expect(bool holds, std::string_view expected);

// A fault for any error, be it bad input.
absl::Status ExpectOk(const absl::Status& status);

// Writes a file without waiting for the disk, and returns its path.
std::string Put(const std::string& path, std::string_view bytes);

}  // namespace regatta::fuzz

#endif  // REGATTA_TESTS_FUZZ_TARGET_H_
