#ifndef REGATTA_AUTO_PARALLEL_PROPAGATE_PINS_H_
#define REGATTA_AUTO_PARALLEL_PROPAGATE_PINS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/layout/process_mesh.h"
#include "ir/core/function.h"

namespace regatta {

// A user's wish for the layout of some inputs, weights, outputs or activations.
struct Pin {
  std::string pattern;  // A name, or a glob.
  std::string layout;   // See layout_text.h.
};

// Reads "ids=[x,_];linear_*.w_0=[_,y]".
absl::StatusOr<std::vector<Pin>> ParsePins(std::string_view text);

struct PinnedValue {
  ir::ValueId value = ir::kNoValue;
  Layout layout;
};

// One entry for each value that a pin names, where later pins override earlier
// ones. A pin that names nothing, here or among the names of the model's
// `other_segments`, is an error.
absl::StatusOr<std::vector<PinnedValue>> ResolvePins(
    absl::Span<const Pin> pins, const ir::Function& function,
    const ProcessMesh& mesh, absl::Span<const ir::Binding> other_segments = {});

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PROPAGATE_PINS_H_
