#include "cli/plan_flags.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "auto_parallel/plan_file/restore.h"
#include "cli/flags.h"
#include "framework/base/format.h"
#include "framework/base/status_macros.h"
#include "runtime/session/inputs.h"

DEFINE_string(shape, "", "Unknown input sizes, as ids=8x128,mask=8x128");
DEFINE_string(plan, "", "A saved plan, in place of searching for one");
DEFINE_string(cluster, "",
              "The hardware: a100:64, h100:8 or a file from 'regatta "
              "calibrate' (default: this machine, roughly)");
DEFINE_string(memory_limit, "",
              "What a device may use, as 16GiB (default: all its memory)");
DEFINE_bool(search, true,
            "Whether to search (default: yes), or only propagate the pins");
DEFINE_double(effort, 1, "Multiplies the search's limits on work (default 1)");

namespace regatta::cli {
namespace {

absl::StatusOr<PlanSource> SourceFromFlags(const Model& model) {
  constexpr double kMaxEffort = 1e4;
  if (!(FLAGS_effort > 0 && FLAGS_effort <= kMaxEffort)) {
    return absl::InvalidArgumentError(
        absl::StrCat("--effort must be above 0 and at most ", kMaxEffort));
  }
  PlanSource source{
      .search = FLAGS_search, .effort = FLAGS_effort, .cluster = FLAGS_cluster};
  if (IsGiven("memory_limit")) {
    REGATTA_ASSIGN_OR_RETURN(
        source.memory_limit,
        OfFlag("--memory-limit", ParseBytes(FLAGS_memory_limit)));
  }
  if (!FLAGS_plan.empty()) {
    REGATTA_ASSIGN_OR_RETURN(source.stored, ReadPlan(FLAGS_plan));
    REGATTA_RETURN_IF_ERROR(
        Annotate(CheckPlanIsFor(model, *source.stored), FLAGS_plan));
  }
  return source;
}

absl::StatusOr<DataType> DtypeFromFlag() {
  for (const DataType dtype :
       {DataType::kFloat32, DataType::kFloat16, DataType::kBFloat16}) {
    if (absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(FLAGS_dtype),
                               DataTypeName(dtype))) {
      return dtype;
    }
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "--dtype must be float32, float16 or bfloat16, not '", FLAGS_dtype, "'"));
}

}  // namespace

std::vector<std::string_view> WithPlanFlags(
    const std::vector<std::string_view>& flags) {
  return Joined({"mesh", "cluster", "memory_limit", "shard", "plan", "search",
                 "effort", "dtype"},
                flags);
}

absl::StatusOr<PlanFlags> ReadPlanFlags(const Model& model) {
  PlanFlags flags;
  REGATTA_ASSIGN_OR_RETURN(flags.source, SourceFromFlags(model));
  REGATTA_ASSIGN_OR_RETURN(flags.dtype, DtypeFromFlag());
  REGATTA_ASSIGN_OR_RETURN(flags.pins,
                           OfFlag("--shard", ParsePins(FLAGS_shard)));
  if (!FLAGS_mesh.empty()) {
    REGATTA_ASSIGN_OR_RETURN(flags.mesh, MeshFromFlag());
  }
  if (!flags.source.stored) {
    REGATTA_RETURN_IF_ERROR(
        SearchOptionsFor(flags.source, flags.mesh, !flags.pins.empty())
            .status());
    return flags;
  }

  const PlanFile& stored = *flags.source.stored;
  if (!flags.mesh.empty() && flags.mesh.shape() != stored.mesh.shape()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--mesh is ", flags.mesh.ToString(), ", but ", FLAGS_plan,
                     " is for ", stored.mesh.ToString()));
  }
  flags.mesh = stored.mesh;
  if (!IsGiven("dtype")) flags.dtype = stored.dtype;
  return flags;
}

absl::StatusOr<ops::InputShapes> ShapesFromFlag() {
  return OfFlag("--shape", ParseInputShapes(FLAGS_shape));
}

absl::Status CheckSizesAreKnown(const Model& model,
                                const ops::InputShapes& shapes,
                                std::string_view other_way) {
  const auto is_open = [&](const ModelTensor& input) {
    return !shapes.contains(input.name) &&
           std::ranges::count(input.type.shape, kUnknownSize) > 0;
  };
  const auto open = std::ranges::find_if(model.inputs, is_open);
  if (open != model.inputs.end()) {
    Shape example = open->type.shape;
    std::ranges::replace(example, kUnknownSize, 8);
    return absl::InvalidArgumentError(
        absl::StrCat("input '", open->name, "' has unknown sizes (",
                     ShapeToString(open->type.shape), "); give ", other_way,
                     ", or sizes such as --shape=", open->name, "=",
                     ShapeToString(example)));
  }
  return absl::OkStatus();
}

std::vector<std::string> PlanningFiles(const Model& model) {
  return {model.program_path, model.weights_path, FLAGS_cluster, FLAGS_plan};
}

}  // namespace regatta::cli
