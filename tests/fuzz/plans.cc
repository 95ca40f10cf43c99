// A plan file, applied to a fixed model.

#include <string>

#include "auto_parallel/plan_file/plan_file.h"
#include "auto_parallel/planner/planner.h"
#include "framework/base/status_macros.h"
#include "framework/io/model.h"
#include "tests/fuzz/small_model.h"
#include "tests/fuzz/target.h"

namespace regatta::fuzz {
namespace {

const absl::StatusOr<Model>& TheModel(const std::string& folder) {
  static const auto* const model = new absl::StatusOr<Model>(
      LoadModel(Put(folder + "/model.json", SmallModel())));
  return *model;
}

// What `file` leads to, as Regatta saves it.
absl::StatusOr<PlanFile> Resolve(const Model& model, const PlanFile& file) {
  const PlanOptions options{.file = file, .train = file.loss.has_value()};
  REGATTA_ASSIGN_OR_RETURN(Planner planner, Planner::Create(model, options));
  REGATTA_ASSIGN_OR_RETURN(const auto shapes, RequestedShapes(model, options));
  REGATTA_ASSIGN_OR_RETURN(const SegmentPlan plan, planner.Plan(shapes));
  return planner.Store(plan);
}

absl::StatusOr<Seeds> MakeSeeds(const std::string& folder) {
  const absl::StatusOr<Model>& model = TheModel(folder);
  REGATTA_RETURN_IF_ERROR(model.status());
  PlanFile pinned{.model_fingerprint = model->fingerprint,
                  .input_shapes = {{"ids", {4, 4}}, {"labels", {4, 4}}},
                  .request = {.pins = {{"ids", "[x,_]"}, {"h*.w", "[y,_]"}}},
                  .exact_pins = {{"h0.w", "[_,y]"}}};
  REGATTA_ASSIGN_OR_RETURN(pinned.request.mesh, ProcessMesh::Parse("x=2,y=3"));
  REGATTA_ASSIGN_OR_RETURN(const PlanFile detailed, Resolve(*model, pinned));
  const PlanFile training{.batch = 4,
                          .dtype = DataType::kBFloat16,
                          .loss = ops::LossOptions{.frozen = {"h0.*"}},
                          .cluster = "a100:6",
                          .request = {.mesh = pinned.request.mesh,
                                      .pins = {{"h1.w", "[_,y]"}},
                                      .stage_axis = "x",
                                      .chunk_ends = {"add_0.out"},
                                      .microbatches = 2,
                                      .zero = 1,
                                      .recompute = Recompute::kFull},
                          .recompute_never = {"matmul_0.out"}};
  Seeds seeds;
  for (const PlanFile& plan : {pinned, detailed, training}) {
    REGATTA_ASSIGN_OR_RETURN(seeds.emplace_back(), PlanToJson(plan));
  }
  return seeds;
}

absl::Status CheckWritesBack(const PlanFile& plan) {
  REGATTA_ASSIGN_OR_RETURN(const std::string json, PlanToJson(plan));
  REGATTA_ASSIGN_OR_RETURN(const PlanFile again, PlanFromJson(json));
  REGATTA_ASSIGN_OR_RETURN(const std::string rewritten, PlanToJson(again));
  return Expect(rewritten == json, "a plan reads back the same");
}

absl::Status Run(std::string_view bytes, const std::string& folder) {
  const absl::StatusOr<Model>& model = TheModel(folder);
  REGATTA_RETURN_IF_ERROR(ExpectOk(model.status()));
  REGATTA_ASSIGN_OR_RETURN(const PlanFile plan, PlanFromJson(bytes));
  REGATTA_RETURN_IF_ERROR(ExpectOk(CheckWritesBack(plan)));
  return Resolve(*model, plan).status();
}

}  // namespace

Target Plans() { return {MakeSeeds, Run}; }

}  // namespace regatta::fuzz
