#ifndef REGATTA_AUTO_PARALLEL_PROPAGATE_PROPAGATE_H_
#define REGATTA_AUTO_PARALLEL_PROPAGATE_PROPAGATE_H_

#include <cstddef>

#include "absl/types/span.h"
#include "auto_parallel/factors/choose.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/propagate/pins.h"
#include "auto_parallel/propagate/plan.h"
#include "ir/core/function.h"

namespace regatta {

// Completes the pins to a plan, in time linear in the function and whatever the
// number of devices. Unless an input or an activation is pinned, the mesh axes
// that no pin names split the batch.
//
// A forward sweep gives each op ChooseSplit's answer for its operands'
// layouts. A backward sweep then splits further whatever all its readers want
// only part of, such as the bias of a split weight.
//
// `input_layouts`, if given, are those in which an earlier segment left the
// inputs. See also selected_rows.h.
Plan Propagate(const ir::Function& function, const ProcessMesh& mesh,
               absl::Span<const PinnedValue> pins,
               absl::Span<const Layout> input_layouts = {},
               Conflicts conflicts = Conflicts::kLeastTraffic);

// Plans the regions of the `if` or `while` at `index` from its operands'
// layouts, and returns the index of the op's new split. `depth` regions lie
// around `function`.
int PropagateIntoRegions(const ir::Function& function, size_t index, Plan& plan,
                         Conflicts conflicts = Conflicts::kLeastTraffic,
                         int depth = 0);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PROPAGATE_PROPAGATE_H_
