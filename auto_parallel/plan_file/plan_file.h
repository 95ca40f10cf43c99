#ifndef REGATTA_AUTO_PARALLEL_PLAN_FILE_PLAN_FILE_H_
#define REGATTA_AUTO_PARALLEL_PLAN_FILE_PLAN_FILE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/cost/cost.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/plan_file/details.h"
#include "auto_parallel/propagate/pins.h"
#include "auto_parallel/step/step_plan.h"
#include "framework/base/data_type.h"
#include "ops/autodiff/import_loss.h"
#include "ops/import/import.h"

namespace regatta {

// See StepRequest. Ops go by their OpNames.
struct StoredTraining {
  ops::LossOptions loss;  // Its seed is not stored.
  std::string stage_axis;
  int interleave = 1;
  std::vector<std::string> chunk_ends;  // The last op of each but the last.
  int64_t microbatches = 1;
  bool allow_batch_statistics = false;
  int zero = 0;
  Recompute recompute = Recompute::kNone;
  std::vector<std::string> recompute_also;  // Exceptions to that policy.
  std::vector<std::string> recompute_never;
};

// A plan as it is stored: pins, which propagation completes, and the details
// that differ from that. All but the mesh is optional. See restore.h.
struct PlanFile {
  std::string model_fingerprint;
  ProcessMesh mesh;
  ops::InputShapes input_shapes;
  int64_t batch = 0;  // If not 0, each input's first size, where it is open.
  DataType dtype = DataType::kFloat32;

  std::string cluster;  // As FindCluster takes it.
  CostOptions pricing;

  std::optional<StoredTraining> training;
  std::vector<Pin> pins;
  PlanDetails details;
};

// Reads versions 1 and 2.
absl::StatusOr<PlanFile> PlanFromJson(std::string_view text);
absl::StatusOr<PlanFile> ReadPlan(const std::string& path);
absl::StatusOr<std::string> PlanToJson(const PlanFile& plan);

// For another process of this program. Unlike JSON, it holds any name.
std::string PlanToBytes(const PlanFile& plan);
absl::StatusOr<PlanFile> PlanFromBytes(std::string_view bytes);

// "none", "selective" or "full".
std::string_view RecomputeName(Recompute policy);
absl::StatusOr<Recompute> ParseRecompute(std::string_view name);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PLAN_FILE_PLAN_FILE_H_
