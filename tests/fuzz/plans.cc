// A plan file, applied to a fixed model.

#include <string>
#include <utility>

#include "auto_parallel/plan_file/details.h"
#include "auto_parallel/plan_file/plan_file.h"
#include "auto_parallel/plan_file/restore.h"
#include "framework/base/status_macros.h"
#include "framework/io/model.h"
#include "ops/import/import.h"
#include "tests/fuzz/small_model.h"
#include "tests/fuzz/target.h"

namespace regatta::fuzz {
namespace {

const absl::StatusOr<Model>& TheModel(const std::string& folder) {
  static const auto* const model = new absl::StatusOr<Model>(
      LoadModel(Put(folder + "/model.json", SmallModel())));
  return *model;
}

absl::StatusOr<ir::Function> ImportFor(const Model& model,
                                       const PlanFile& plan) {
  REGATTA_RETURN_IF_ERROR(CheckPlanIsFor(model, plan));
  REGATTA_ASSIGN_OR_RETURN(const ops::InputShapes shapes,
                           WithBatch(model, plan.input_shapes, plan.batch));
  return ops::Import(model, shapes);
}

// The choices of `pinned`, op by op.
absl::StatusOr<PlanFile> InDetail(const Model& model, PlanFile pinned) {
  REGATTA_ASSIGN_OR_RETURN(const auto function, ImportFor(model, pinned));
  REGATTA_ASSIGN_OR_RETURN(const Plan plan, RestoreInference(function, pinned));
  pinned.pins.clear();
  REGATTA_ASSIGN_OR_RETURN(const Plan base, RestoreInference(function, pinned));
  pinned.details = {.sources = {{"h0.w", "[_,y]"}},
                    .ops = OpsThatDiffer(function, plan, base)};
  return pinned;
}

absl::StatusOr<Seeds> MakeSeeds(const std::string& folder) {
  const absl::StatusOr<Model>& model = TheModel(folder);
  REGATTA_RETURN_IF_ERROR(model.status());
  PlanFile pinned{.model_fingerprint = model->fingerprint,
                  .input_shapes = {{"ids", {4, 4}}, {"labels", {4, 4}}},
                  .pins = {{"ids", "[x,_]"}, {"h*.w", "[y,_]"}}};
  REGATTA_ASSIGN_OR_RETURN(pinned.mesh, ProcessMesh::Parse("x=2,y=3"));
  REGATTA_ASSIGN_OR_RETURN(const PlanFile detailed, InDetail(*model, pinned));
  const PlanFile training{
      .mesh = pinned.mesh,
      .batch = 4,
      .dtype = DataType::kBFloat16,
      .cluster = "a100:6",
      .training = StoredTraining{.loss = {.frozen = {"h0.*"}},
                                 .stage_axis = "x",
                                 .chunk_ends = {"add_0.out"},
                                 .microbatches = 2,
                                 .zero = 1,
                                 .recompute = Recompute::kFull,
                                 .recompute_never = {"matmul_0.out"}},
      .pins = {{"h1.w", "[_,y]"}}};
  Seeds seeds;
  for (const PlanFile& plan : {pinned, detailed, training}) {
    REGATTA_ASSIGN_OR_RETURN(seeds.emplace_back(), PlanToJson(plan));
  }
  return seeds;
}

absl::Status CheckWritesBack(const PlanFile& plan) {
  REGATTA_ASSIGN_OR_RETURN(const std::string json, PlanToJson(plan));
  REGATTA_ASSIGN_OR_RETURN(const PlanFile again, PlanFromJson(json));
  return Expect(PlanToBytes(again) == PlanToBytes(plan),
                "a plan reads back the same");
}

absl::Status Run(std::string_view bytes, const std::string& folder) {
  const absl::StatusOr<Model>& model = TheModel(folder);
  REGATTA_RETURN_IF_ERROR(ExpectOk(model.status()));
  REGATTA_ASSIGN_OR_RETURN(const PlanFile plan, PlanFromJson(bytes));
  REGATTA_RETURN_IF_ERROR(ExpectOk(CheckWritesBack(plan)));
  if (plan.training) {
    REGATTA_ASSIGN_OR_RETURN(auto graph, ImportStoredLoss(*model, plan));
    return RestoreTraining(std::move(graph), plan).status();
  }
  REGATTA_ASSIGN_OR_RETURN(const auto function, ImportFor(*model, plan));
  return RestoreInference(function, plan).status();
}

}  // namespace

Target Plans() { return {MakeSeeds, Run}; }

}  // namespace regatta::fuzz
