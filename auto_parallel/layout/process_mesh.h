#ifndef REGATTA_AUTO_PARALLEL_LAYOUT_PROCESS_MESH_H_
#define REGATTA_AUTO_PARALLEL_LAYOUT_PROCESS_MESH_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/shape.h"

namespace regatta {

inline constexpr int kMaxMeshAxes = 8;
inline constexpr int64_t kMaxMeshSize = int64_t{1} << 20;

// A grid of processes with named axes. A *position* counts through the grid in
// row-major order; the process there is `process_ids()[position]`.
class ProcessMesh {
 public:
  // The empty mesh: no axes and no processes.
  ProcessMesh() = default;

  // By default the ids are 0, 1, ... and the axes are x, y, z, w.
  static absl::StatusOr<ProcessMesh> Create(
      Shape shape, std::vector<int64_t> process_ids = {},
      std::vector<std::string> dim_names = {});

  // Reads "2x3" or "dp=2,tp=3".
  static absl::StatusOr<ProcessMesh> Parse(std::string_view text);

  const Shape& shape() const { return shape_; }
  const std::vector<int64_t>& process_ids() const { return process_ids_; }
  const std::vector<std::string>& dim_names() const { return dim_names_; }
  int ndim() const { return static_cast<int>(shape_.size()); }
  int64_t size() const { return static_cast<int64_t>(process_ids_.size()); }
  bool empty() const { return process_ids_.empty(); }

  // Ignores letter case.
  absl::StatusOr<int> FindAxis(std::string_view name) const;
  absl::StatusOr<int64_t> FindPosition(int64_t process_id) const;

  Ints CoordinatesAt(int64_t position) const;
  int64_t PositionAt(absl::Span<const int64_t> coordinates) const;

  // The processes at `index` along `axis`, without that axis. The sub-mesh of
  // a mesh with one axis keeps it, with size 1.
  absl::StatusOr<ProcessMesh> SubMesh(int axis, int64_t index) const;

  // The processes that differ from `process_id` only along `axes`, itself
  // included, with the first of `axes` varying slowest.
  absl::StatusOr<std::vector<int64_t>> Group(int64_t process_id,
                                             absl::Span<const int> axes) const;

  // "x=2,y=3", then the ids unless they are the default ones.
  std::string ToString() const;

  bool operator==(const ProcessMesh&) const = default;

 private:
  Shape shape_;
  std::vector<int64_t> process_ids_;
  std::vector<std::string> dim_names_;
};

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_LAYOUT_PROCESS_MESH_H_
