#ifndef REGATTA_AUTO_PARALLEL_PLAN_FILE_PLAN_FILE_H_
#define REGATTA_AUTO_PARALLEL_PLAN_FILE_PLAN_FILE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/cost/cost.h"
#include "auto_parallel/plan_file/stored_ops.h"
#include "auto_parallel/propagate/pins.h"
#include "auto_parallel/step/step_request.h"
#include "framework/base/data_type.h"
#include "ops/autodiff/import_loss.h"
#include "ops/import/import.h"

namespace regatta {

inline constexpr int kPlanFileVersion = 3;

// A plan as it is stored. One that Regatta saved has every decision, and one
// that a person wrote may have only a mesh. See restore.h. Ops go by their
// OpNames.
struct PlanFile {
  // That it was read in. Versions 1 and 2 list only the ops that propagation,
  // as it then was, would split otherwise.
  int version = kPlanFileVersion;

  std::string model_fingerprint;
  std::string ops_fingerprint;  // If it was saved; see FingerprintOps.

  // The patterns that were recognised in the model; see ops::Recognize. Where
  // a file that a person wrote has none, any may be.
  std::vector<std::string> recognized;

  ops::InputShapes input_shapes;
  int64_t batch = 0;  // If not 0, each input's first size, where it is open.
  DataType dtype = DataType::kFloat32;
  std::optional<ops::LossOptions> loss;  // For training. It has no seed.

  std::string cluster;  // As FindCluster takes it.
  CostOptions pricing;

  StepRequest request;  // Any op may end a chunk.

  // By NamedSources' names, and not globs. Nothing follows from these.
  std::vector<Pin> exact_pins;
  std::vector<StoredOps> ops;

  // The ops that `request.recompute` chose, and exceptions to that.
  std::optional<std::vector<std::string>> recomputed;
  std::vector<std::string> recompute_also;
  std::vector<std::string> recompute_never;
};

// These read every version, and write the newest.
absl::StatusOr<PlanFile> PlanFromJson(std::string_view text);
absl::StatusOr<PlanFile> ReadPlan(const std::string& path);
absl::StatusOr<std::string> PlanToJson(const PlanFile& plan);

// "none", "selective" or "full".
std::string_view RecomputeName(Recompute policy);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PLAN_FILE_PLAN_FILE_H_
