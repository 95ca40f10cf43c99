#ifndef REGATTA_AUTO_PARALLEL_LAYOUT_LAYOUT_TEXT_H_
#define REGATTA_AUTO_PARALLEL_LAYOUT_LAYOUT_TEXT_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/layout/process_mesh.h"

namespace regatta {

// Layouts as text:
//
//   [x,_]             dimension 0 is split over x
//   [x*y,_]           over x, and each part again over y
//   [_,_]+y           a partial sum over y; also +x*y, +max(y) and +min(y)
//   [_,(3,768:y)]     dimension 1 is 3 x 768, and y splits the 768
//   [x/2,x%2]         parts of an axis, as arithmetic on its coordinate
//
// Spaces and letter case do not matter.
absl::StatusOr<Layout> ParseLayout(std::string_view text,
                                   absl::Span<const int64_t> shape,
                                   const ProcessMesh& mesh);
std::string LayoutToString(const Layout& layout, const ProcessMesh& mesh);

// "x*y", or "_" for none.
std::string AxesToString(absl::Span<const AxisPart> axes,
                         const ProcessMesh& mesh);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_LAYOUT_LAYOUT_TEXT_H_
