#ifndef REGATTA_CLI_DESTINATION_H_
#define REGATTA_CLI_DESTINATION_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "cli/options.h"
#include "framework/io/model.h"

namespace regatta::cli {

// A file that a command is to write.
struct Destination {
  std::string_view flag;
  std::string path;     // Empty if none is wanted.
  std::string updates;  // A source that it is a new version of, if any.
};

// The files that a command reads, and so must not replace.
std::vector<std::string> FilesRead(const Model& model, const Options& options);

// Finds out before the work, and not after it, that a result cannot be stored,
// or would replace another or one of the `sources` that it is made from.
absl::Status CheckDestinations(absl::Span<const Destination> destinations,
                               absl::Span<const std::string> sources);

}  // namespace regatta::cli

#endif  // REGATTA_CLI_DESTINATION_H_
