#ifndef REGATTA_AUTO_PARALLEL_RESHARD_TESTING_SIMULATION_H_
#define REGATTA_AUTO_PARALLEL_RESHARD_TESTING_SIMULATION_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/reshard/step.h"
#include "framework/base/tensor.h"

namespace regatta {

// These abort on malformed text.
ProcessMesh TestMesh(std::string_view text);
Layout TestLayout(std::string_view text, const Shape& shape,
                  const ProcessMesh& mesh);

// "all_gather(x) [_,y]; slice(x) [_,y*x]"
std::string Describe(absl::Span<const ReshardStep> steps,
                     const ProcessMesh& mesh);

// A seeded layout. It may be partial and, with `fine`, use parts of axes and
// inner pieces.
Layout RandomLayout(const Shape& shape, const ProcessMesh& mesh, bool fine,
                    uint64_t seed);

// The int64 tensor 0, 1, 2, ...
Tensor Counting(const Shape& shape);

// What each position of the mesh holds of `whole`, which is int64. The parts of
// a partial layout all differ.
std::vector<Tensor> Distribute(const Tensor& whole, const Layout& layout,
                               const ProcessMesh& mesh);

// Whether `shards` are `whole` in `layout`, with all their copies equal.
absl::Status CheckShards(const std::vector<Tensor>& shards, const Tensor& whole,
                         const Layout& layout, const ProcessMesh& mesh);

// Runs `step` on real data, without threads. Checks its result, that it is the
// collective that it is named, and for even shards its communicated bytes.
absl::Status CheckStep(const ReshardStep& step, const ProcessMesh& mesh);

// Whether each step starts where the last one ended.
absl::Status CheckChain(absl::Span<const ReshardStep> steps, const Layout& from,
                        const Layout& to);

// CheckChain, and CheckStep for each step.
absl::Status CheckSteps(absl::Span<const ReshardStep> steps, const Layout& from,
                        const Layout& to, const ProcessMesh& mesh);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_RESHARD_TESTING_SIMULATION_H_
