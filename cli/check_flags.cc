#include "cli/check_flags.h"

#include <algorithm>

#include "cli/flags.h"
#include "framework/base/status_macros.h"

DEFINE_bool(check, false, "Also run the model unsplit, and compare");
DEFINE_double(tolerance, 1e-4,
              "The error that --check allows, over a tensor's largest value "
              "(default 1e-4; 1e-2 with float16 and 5e-2 with bfloat16)");

namespace regatta::cli {

absl::StatusOr<double> ToleranceFromFlag(DataType precision,
                                         const Model& model) {
  REGATTA_RETURN_IF_ERROR(
      Require({{FLAGS_tolerance >= 0 && FLAGS_tolerance < 1,
                "--tolerance must be at least 0 and below 1"}}));
  const auto uses = [&](DataType dtype) {
    const auto has_it = [&](const ModelTensor& tensor) {
      return tensor.type.dtype == dtype;
    };
    return precision == dtype ||
           std::ranges::any_of(model.parameters, has_it) ||
           std::ranges::any_of(model.outputs, has_it);
  };
  if (IsGiven("tolerance")) return FLAGS_tolerance;
  if (uses(DataType::kBFloat16)) return 5e-2;
  return uses(DataType::kFloat16) ? 1e-2 : FLAGS_tolerance;
}

}  // namespace regatta::cli
