#ifndef REGATTA_CLI_WRITE_OUTPUTS_H_
#define REGATTA_CLI_WRITE_OUTPUTS_H_

#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"

namespace regatta::cli {

// Saves a model's outputs as an .npz. One whose name would lead out of the
// folder that the archive is unpacked in, or clash with another's, is saved
// under a new name, which is printed.
absl::Status WriteOutputs(const std::string& path,
                          absl::Span<const NamedTensor> outputs);

}  // namespace regatta::cli

#endif  // REGATTA_CLI_WRITE_OUTPUTS_H_
