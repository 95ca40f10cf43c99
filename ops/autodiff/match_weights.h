#ifndef REGATTA_OPS_AUTODIFF_MATCH_WEIGHTS_H_
#define REGATTA_OPS_AUTODIFF_MATCH_WEIGHTS_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "framework/io/model.h"

namespace regatta::ops {

// The names of the first few, for a message.
std::string ListNames(absl::Span<const ModelTensor> tensors);

// Calls `found` with the index of each glob, in order, and each weight's name
// that it matches. One that matches none is an error, which names `flag`.
absl::Status MatchWeights(
    absl::Span<const ModelTensor> parameters, std::string_view flag,
    absl::Span<const std::string> globs,
    absl::FunctionRef<void(size_t, const std::string&)> found);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_AUTODIFF_MATCH_WEIGHTS_H_
