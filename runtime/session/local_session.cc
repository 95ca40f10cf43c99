// The parts of a Session that compute in this process. They are apart so that a
// program with another SessionHost links no kernels, compiler or MPI.

#include <utility>

#include "framework/base/status_macros.h"
#include "runtime/session/inputs.h"
#include "runtime/session/rank_server.h"
#include "runtime/session/segments.h"
#include "runtime/session/session.h"

namespace regatta {
namespace {

absl::StatusOr<std::unique_ptr<WorkerPool>> StartPool(
    WorkerPoolOptions options) {
  options.handler = NewRankServer();
  return WorkerPool::Start(options);
}

absl::StatusOr<std::vector<Tensor>> RunUnsplitHere(
    const LoadedModel& loaded, absl::Span<const Tensor> inputs, int64_t step,
    int threads) {
  const Model& model = loaded.model();
  REGATTA_ASSIGN_OR_RETURN(const ProcessMesh one_device,
                           ProcessMesh::Create({1}));
  REGATTA_ASSIGN_OR_RETURN(
      CompiledModel unsplit,
      Compile(model, ShapesOf(model, inputs), one_device, {}));
  return RunUnsplit(loaded, std::move(unsplit), {}, inputs, step, threads,
                    [](const auto&, auto) { return absl::OkStatus(); });
}

}  // namespace

Session::Session(LoadedModel model, SessionOptions options)
    : Session(std::move(model), std::move(options),
              {StartPool, RunUnsplitHere}) {}

absl::StatusOr<std::vector<CompiledModel>> Session::SegmentsOf(
    CompiledModel first, const RunResult& result) const {
  return CompileHistory(model(), std::move(first), pins_, result.history);
}

}  // namespace regatta
