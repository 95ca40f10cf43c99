#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/reshard/cost.h"
#include "auto_parallel/reshard/mesh_change.h"
#include "auto_parallel/reshard/reshape.h"
#include "cli/commands.h"
#include "cli/complete_options.h"
#include "cli/output.h"
#include "framework/base/status_macros.h"
#include "nlohmann/json.hpp"

namespace regatta::cli {
namespace {

// One line of the answer.
struct Row {
  std::string_view kind;
  std::string axes;
  std::string from;
  std::string to;
  int64_t communicated_bytes = 0;
  int64_t shard_bytes = 0;  // The largest afterwards.
};

struct Answer {
  DataType dtype = DataType::kFloat32;
  std::vector<Row> rows;
  int64_t communicated_bytes = 0;
  int64_t peak_bytes = 0;

  void AddSteps(const std::vector<ReshardStep>& steps,
                const ProcessMesh& mesh) {
    for (const ReshardStep& step : steps) {
      rows.push_back(
          {StepKindName(step.kind), AxesToString(step.axes, mesh),
           LayoutToString(step.from, mesh), LayoutToString(step.to, mesh),
           CommunicatedBytes(step, dtype), LargestShardBytes(step.to, dtype)});
    }
  }
};

absl::Status RequireFlags(const Options::Reshard& flags) {
  return Require({
      {!flags.tensor.empty(), "reshard needs a flag such as --tensor=12x12"},
      {!flags.from.empty(), "reshard needs a flag such as --from='[x,_]'"},
      {!flags.to.empty(), "reshard needs a flag such as --to='[_,x]'"},
      {flags.to_tensor.empty() || flags.to_mesh.empty(),
       "give --to-tensor or --to-mesh, not both: reshape first, then move"},
  });
}

absl::Status PlanOnOneMesh(const Options::Reshard& flags, const Layout& from,
                           const ProcessMesh& mesh, Answer& answer) {
  REGATTA_ASSIGN_OR_RETURN(
      const Shape shape,
      flags.to_tensor.empty()
          ? from.shape()
          : OfFlag("--to-tensor", ParseShape(flags.to_tensor)));
  REGATTA_ASSIGN_OR_RETURN(const Layout to,
                           OfFlag("--to", ParseLayout(flags.to, shape, mesh)));
  REGATTA_ASSIGN_OR_RETURN(const ReshapePlan plan,
                           PlanReshape(from, to, mesh, {answer.dtype}));
  answer.AddSteps(plan.before, mesh);
  if (shape != from.shape()) {
    answer.rows.push_back({"reshape", "_", LayoutToString(plan.input, mesh),
                           LayoutToString(plan.output, mesh), 0,
                           LargestShardBytes(plan.output, answer.dtype)});
  }
  answer.AddSteps(plan.after, mesh);
  answer.communicated_bytes = CommunicatedBytes(plan, answer.dtype);
  answer.peak_bytes = PeakBytesPerDevice(plan, answer.dtype);
  return absl::OkStatus();
}

absl::Status PlanBetweenMeshes(const Options::Reshard& flags,
                               const Layout& from, const ProcessMesh& mesh,
                               Answer& answer) {
  REGATTA_ASSIGN_OR_RETURN(
      const ProcessMesh to_mesh,
      OfFlag("--to-mesh", ProcessMesh::Parse(flags.to_mesh)));
  REGATTA_ASSIGN_OR_RETURN(
      const Layout to,
      OfFlag("--to", ParseLayout(flags.to, from.shape(), to_mesh)));
  REGATTA_ASSIGN_OR_RETURN(
      const MeshChangePlan plan,
      PlanMeshChange(from, mesh, to, to_mesh, {answer.dtype}));
  answer.AddSteps(plan.before, mesh);
  answer.rows.push_back({"send", "_", LayoutToString(plan.sent, mesh),
                         LayoutToString(plan.received, to_mesh),
                         plan.message_bytes,
                         LargestShardBytes(plan.received, answer.dtype)});
  answer.AddSteps(plan.after, to_mesh);
  answer.communicated_bytes = plan.communicated_bytes;
  answer.peak_bytes = plan.peak_bytes_per_device;
  return absl::OkStatus();
}

void Report(const Answer& answer) {
  Table table = {{"step", "over", "from", "to", "communicated", "shard"}};
  Json steps = Json::array();
  for (const Row& row : answer.rows) {
    table.push_back({std::string(row.kind), row.axes, row.from, row.to,
                     FormatBytes(row.communicated_bytes),
                     FormatBytes(row.shard_bytes)});
    steps.push_back({{"kind", row.kind},
                     {"axes", row.axes},
                     {"from", row.from},
                     {"to", row.to},
                     {"communicated_bytes", row.communicated_bytes},
                     {"shard_bytes", row.shard_bytes}});
  }
  Print(absl::StrCat(answer.rows.empty() ? "" : FormatTable(table),
                     Count(std::ssize(answer.rows), "step"),
                     ". The busiest device communicates ",
                     FormatBytes(answer.communicated_bytes),
                     ", and the largest shard is ",
                     FormatBytes(answer.peak_bytes), ".\n"));
  PrintJson({{"steps", std::move(steps)},
             {"communicated_bytes", answer.communicated_bytes},
             {"peak_bytes_per_device", answer.peak_bytes}});
}

absl::Status Run(const std::string& /*operand*/, Options& options) {
  const Options::Reshard& flags = options.reshard;
  REGATTA_ASSIGN_OR_RETURN(const ProcessMesh mesh, RequiredMesh(options));
  REGATTA_RETURN_IF_ERROR(RequireFlags(flags));
  REGATTA_ASSIGN_OR_RETURN(const Shape shape,
                           OfFlag("--tensor", ParseShape(flags.tensor)));
  REGATTA_ASSIGN_OR_RETURN(
      const Layout from,
      OfFlag("--from", ParseLayout(flags.from, shape, mesh)));
  Answer answer{.dtype = flags.dtype};
  REGATTA_RETURN_IF_ERROR(flags.to_mesh.empty()
                              ? PlanOnOneMesh(flags, from, mesh, answer)
                              : PlanBetweenMeshes(flags, from, mesh, answer));
  Report(answer);
  return absl::OkStatus();
}

}  // namespace

Command ReshardCommand() {
  return {
      .name = "reshard",
      .summary = "Show the steps that turn one layout into another",
      .example = "--mesh=2x3 --tensor=12x12 --from='[x,y]' --to='[y,x]'",
      .caller = kReshardCommand,
      .run = Run,
  };
}

}  // namespace regatta::cli
