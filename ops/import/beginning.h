#ifndef REGATTA_OPS_IMPORT_BEGINNING_H_
#define REGATTA_OPS_IMPORT_BEGINNING_H_

#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/io/model.h"
#include "ops/import/import.h"
#include "ops/import/walker.h"

// What the imports for inference and for training share.

namespace regatta::ops {

// Checks the model, binds its inputs and parameters, and returns the ops that
// the `wanted` vars need.
absl::StatusOr<std::vector<ir::Node*>> BeginImport(
    const Model& model, const InputShapes& shapes,
    absl::Span<const std::string> wanted, lowering::Walker& walker);

// Adds an output for what each parameter among the `state` vars holds now.
absl::Status BindState(const Model& model, const std::set<std::string>& state,
                       lowering::Walker& walker);

// For an op that was postponed, where there can be no later segment.
absl::Status WaitsForDataError(const ir::Node& op);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_IMPORT_BEGINNING_H_
