#ifndef REGATTA_AUTO_PARALLEL_RESHARD_GEOMETRY_H_
#define REGATTA_AUTO_PARALLEL_RESHARD_GEOMETRY_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "auto_parallel/layout/layout.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/layout/shard.h"
#include "auto_parallel/reshard/step.h"
#include "framework/base/selection.h"
#include "framework/base/shape.h"

namespace regatta {

// The indices of both, as positions among those of `held`.
Runs SharedRuns(const Runs& held, const Runs& other);

// The indices along `halo.dim` that `device` holds after the exchange: from
// the first to the last one that its results read, or {0, 0} if they read only
// padding. `layout` is the input's, and that dimension of it is one piece.
Interval HaloBounds(const Halo& halo, const Layout& layout, Coordinates device);

// The indices of `piece` that `device` holds at `place`: one run, or two in
// zigzag order. They rise, and may be empty.
Runs RingRuns(const Piece& piece, RingPlace place, Coordinates device);

// The shape of what `device` holds after `step`.
Shape ResultShape(const ReshardStep& step, Coordinates device);

// What passes between a device and one member of its group.
struct PeerTraffic {
  int64_t process_id = 0;
  std::optional<Selection> send;     // Part of the device's input, if any.
  std::optional<Selection> receive;  // Part of its output, if any.
};

// One device's part in a step. What it sends to itself is a local copy. In a
// reduction the received parts combine; after kMakePartial, what is not
// received is the identity; otherwise each output element arrives once.
struct Traffic {
  Shape input_shape;
  Shape output_shape;

  // For a collective, the whole group, in the same order on each member. For
  // other steps, those with which something passes.
  std::vector<PeerTraffic> peers;
};

Traffic TrafficOf(const ReshardStep& step, const ProcessMesh& mesh,
                  Coordinates device);

// A tensor's layout, and the mesh that it is on.
struct MeshLayout {
  ProcessMesh mesh;
  Layout layout;
};

// The part of any process in moving a tensor between meshes; neither layout is
// partial. An element goes once to each process that needs it and lacks it. On
// a side where the process is not on the mesh, its shape is {0}.
Traffic TrafficBetween(const MeshLayout& from, const MeshLayout& to,
                       int64_t process_id);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_RESHARD_GEOMETRY_H_
