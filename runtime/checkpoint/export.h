#ifndef REGATTA_RUNTIME_CHECKPOINT_EXPORT_H_
#define REGATTA_RUNTIME_CHECKPOINT_EXPORT_H_

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "framework/io/model.h"
#include "framework/io/prune.h"

namespace regatta {

// A model to be saved as paddle.jit.save would, in the format that it came in.
struct Export {
  std::string program_path;
  std::string weights_path;
  ProgramFile program;
  // Only a .pdmodel has the path. Without contents, an older file is removed.
  std::string info_path;
  std::string info;
};

// Finds out all that can be wrong before the weights exist, and makes the
// folder. `contents` are those of the model's program file. It keeps `outputs`,
// or the whole program if there are none.
absl::StatusOr<Export> PrepareExport(const Model& model,
                                     std::string_view contents,
                                     const std::string& prefix,
                                     absl::Span<const std::string> outputs);

// Holds one weight at a time. If it fails, an older export stays as it was.
absl::Status WriteExport(
    const Export& target,
    absl::FunctionRef<absl::StatusOr<Tensor>(const std::string& name)> weight);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_CHECKPOINT_EXPORT_H_
