#ifndef REGATTA_FRAMEWORK_IO_SAVE_WEIGHTS_H_
#define REGATTA_FRAMEWORK_IO_SAVE_WEIGHTS_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "framework/io/file_parts.h"
#include "framework/io/model.h"

namespace regatta {

// Writes a .pdiparams atomically, holding one tensor at a time. `parameters`
// are sorted by name, and `fetch` gives each in its declared type.
absl::Status SaveWeights(
    const std::string& path, absl::Span<const ModelTensor> parameters,
    absl::FunctionRef<absl::StatusOr<Tensor>(const std::string& name)> fetch);

// The contents of that file.
absl::Status AppendWeights(
    absl::Span<const ModelTensor> parameters,
    absl::FunctionRef<absl::StatusOr<Tensor>(const std::string& name)> fetch,
    AppendBytes append);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_SAVE_WEIGHTS_H_
