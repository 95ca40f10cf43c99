#ifndef REGATTA_RUNTIME_SESSION_SESSION_H_
#define REGATTA_RUNTIME_SESSION_SESSION_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/propagate/pins.h"
#include "framework/base/tensor.h"
#include "framework/io/model.h"
#include "ops/import/import.h"
#include "runtime/device/open_device.h"
#include "runtime/lower/profile.h"
#include "runtime/ranks/worker_pool.h"
#include "runtime/session/compile.h"
#include "runtime/session/loaded_model.h"
#include "runtime/session/shared_plan.h"

namespace regatta {

namespace call {
class Request;
}
struct CallMessage;

struct SessionOptions {
  ProcessMesh mesh;  // It may be empty if `source` gives or chooses one.
  std::vector<Pin> pins;
  Annotations annotations;  // Pins override these.
  int threads = 0;          // For each rank. 0 means its share of the cores.
  double timeout_seconds = 600;
  bool fuse = true;
  bool profile = false;
  ops::ImportOptions import;
  std::string dump_dir;
  DeviceKind device = DeviceKind::kCpu;
  DataType precision = DataType::kFloat32;  // See Compile.
  PlanSource source;

  // Random ops draw from the number of the step, which counts up from this.
  uint64_t first_step = 0;
};

// The first step for a seed. Those of two seeds lie far apart.
inline uint64_t FirstStepOf(uint64_t seed) { return seed * 0xd1342543de82ef95; }

struct RankReport {
  int threads = 1;
  int64_t flops = 0;
  int64_t parameter_bytes = 0;
  int64_t arena_bytes = 0;
  int64_t peak_rss_bytes = 0;
  std::vector<TaskProfile> tasks;  // Of the last step, when profiling.
};

struct RunResult {
  std::vector<NamedTensor> outputs;  // In the model's order, if asked for.
  std::vector<double> step_seconds;  // Each is the slowest rank's.
  std::vector<RankReport> ranks;
  std::string history;  // Of the last step. See segments.h.
  int64_t step = 0;     // The last step's number.
};

struct CheckResult {
  double max_abs_error = 0;
  double largest_value = 0;

  // Empty if the check passed. Otherwise it names the output, and the first op
  // whose result differs.
  std::string failure;
};

// Where a session computes.
struct SessionHost {
  PoolStarter start_pool;

  // The outputs that Check compares with.
  std::function<absl::StatusOr<std::vector<Tensor>>(
      const LoadedModel&, absl::Span<const Tensor> inputs, int64_t step,
      int threads)>
      run_unsplit;
};

// A model on a mesh of ranks, which start at the first Run and stay up. Each
// Run may bring new input sizes.
class Session {
 public:
  // Its ranks are as WorkerPool::Start makes them, and Check computes here.
  Session(LoadedModel model, SessionOptions options);
  Session(LoadedModel model, SessionOptions options, SessionHost host);

  const Model& model() const { return loaded_.model(); }

  // What the ranks would make of these sizes. It starts none, so bad input is
  // found early and reported once. Where sizes depend on the data, this is the
  // first segment. The first sizes, here or in Run, are the ones planned for.
  absl::StatusOr<CompiledModel> Compile(const ops::InputShapes& shapes);

  // The plan of what Compile returned, to be saved.
  absl::StatusOr<PlanFile> Store(const CompiledModel& compiled) const;

  // Runs `steps` times on `inputs`, which are in the model's order. Each step
  // draws new random numbers.
  absl::StatusOr<RunResult> Run(absl::Span<const Tensor> inputs, int steps = 1,
                                bool return_outputs = true);

  // `first`, and the segments that followed it in a run.
  absl::StatusOr<std::vector<CompiledModel>> SegmentsOf(
      CompiledModel first, const RunResult& result) const;

  // Compares what Run returned with the model run unsplit and unfused on the
  // CPU, in the model's own precision. Each output may be off by
  // `tolerance` times its largest value (see Compare).
  absl::StatusOr<CheckResult> Check(absl::Span<const Tensor> inputs,
                                    const RunResult& result, double tolerance);

 private:
  absl::StatusOr<Plan> PlanSegment(const SegmentToPlan& segment);
  absl::Status StartRanks(absl::Span<const Tensor> inputs);
  absl::StatusOr<CallMessage> Call(call::Request request,
                                   absl::Span<const Tensor> inputs);

  LoadedModel loaded_;
  SessionOptions options_;
  SessionHost host_;
  std::vector<Pin> pins_;  // A stored plan's, and then those of the options.
  std::optional<SharedPlan> plan_;
  std::unique_ptr<WorkerPool> pool_;
  bool ranks_have_job_ = false;
  uint64_t next_step_ = options_.first_step;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_SESSION_H_
