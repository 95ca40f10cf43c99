#ifndef REGATTA_AUTO_PARALLEL_DIST_ATTR_ANNOTATIONS_H_
#define REGATTA_AUTO_PARALLEL_DIST_ATTR_ANNOTATIONS_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/dist_attr/operator_dist_attr.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/propagate/pins.h"
#include "auto_parallel/propagate/plan.h"
#include "ir/core/function.h"

// Distributed attributes on their way into planning, and out of it.

namespace regatta {

// A user's wishes. An attr's mesh is the one that the model runs on, or empty.
struct Annotations {
  // By the name of an input, weight, output or activation. Each is a pin.
  TensorDistAttrs tensors;

  // By the name of the op's first output. Of an op's tensors, those whose
  // "dims_mapping" is marked annotated are pins.
  std::map<std::string, OperatorDistAttr> ops;
};

// Below, a name that is neither in `function` nor among the names of the
// model's `other_segments` is an error.

// Gives the core ops that came from an annotated op its stream, priority and
// is_recompute. Call it before passes remove ops.
absl::Status ApplyScheduling(const Annotations& annotations,
                             ir::Function& function,
                             absl::Span<const ir::Binding> other_segments = {});

// The annotations' pins, together with `pins`, which override them.
absl::StatusOr<std::vector<PinnedValue>> ResolveAnnotations(
    const Annotations& annotations, std::vector<PinnedValue> pins,
    const ir::Function& function, const ProcessMesh& mesh,
    absl::Span<const ir::Binding> other_segments = {});

struct PlannedOp {
  std::string name;  // Of its first output.
  OperatorDistAttr dist_attr;
};

// What `plan` makes of each Paddle op that is left in `function`, in order: how
// it reads and writes its named tensors. What the user chose is annotated.
std::vector<PlannedOp> PlannedDistAttrs(const ir::Function& function,
                                        const Plan& plan,
                                        absl::Span<const PinnedValue> pinned);

std::string ToString(absl::Span<const PlannedOp> ops);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_DIST_ATTR_ANNOTATIONS_H_
