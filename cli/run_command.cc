#include "cli/run_command.h"

#include <chrono>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/plan_file/restore.h"
#include "cli/check_flags.h"
#include "cli/destination.h"
#include "cli/flags.h"
#include "cli/output.h"
#include "cli/plan_flags.h"
#include "cli/profile_report.h"
#include "cli/rank_flags.h"
#include "cli/run_report.h"
#include "cli/session_flags.h"
#include "cli/write_outputs.h"
#include "framework/base/status_macros.h"
#include "framework/io/dataset.h"
#include "framework/io/file.h"
#include "gflags/gflags.h"
#include "runtime/session/inputs.h"
#include "runtime/session/session.h"

DEFINE_string(
    inputs, "",
    "An .npz, a folder of .npy files or one .npy (default: seeded random)");
DEFINE_string(outputs, "", "An .npz to write the outputs to");
DEFINE_string(save_plan, "", "A file to save the plan to");
DEFINE_int32(repeat, 1, "How many steps to run and take the median time of");

namespace regatta::cli {
namespace {

constexpr int kMaxRepeat = 1'000'000;

absl::Status CheckRunDestinations(const Model& model) {
  std::vector<std::string> sources = PlanningFiles(model);
  sources.push_back(FLAGS_inputs);
  REGATTA_ASSIGN_OR_RETURN(const Destination trace, TraceDestination());
  return CheckDestinations({{"--outputs", FLAGS_outputs},
                            {"--save-plan", FLAGS_save_plan, FLAGS_plan},
                            trace},
                           sources);
}

absl::StatusOr<std::vector<Tensor>> ReadInputsFlag(const Model& model) {
  REGATTA_ASSIGN_OR_RETURN(const Dataset data, OpenDataset(FLAGS_inputs));
  return MatchInputs(model, data);
}

// Sizes come from --inputs and --shape, which must agree, or else from a plan.
absl::StatusOr<ops::InputShapes> BindShapes(const Model& model,
                                            absl::Span<const Tensor> inputs,
                                            const SessionRequest& request) {
  ops::InputShapes shapes = ShapesOf(model, inputs);
  for (const auto& [name, shape] : request.shapes) {
    const Shape& bound = shapes.try_emplace(name, shape).first->second;
    if (bound != shape) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--shape gives '", name, "' as ", ShapeToString(shape), ", but in ",
          FLAGS_inputs, " it is ", ShapeToString(bound)));
    }
  }
  if (const std::optional<PlanFile>& plan = request.options.source.stored) {
    REGATTA_ASSIGN_OR_RETURN(const ops::InputShapes of_plan,
                             WithBatch(model, plan->input_shapes, plan->batch));
    shapes.insert(of_plan.begin(), of_plan.end());
  }
  REGATTA_RETURN_IF_ERROR(
      CheckSizesAreKnown(model, shapes, "--inputs=FILE.npz"));
  return shapes;
}

absl::Status Run(const std::string& path) {
  const auto start = std::chrono::steady_clock::now();
  REGATTA_RETURN_IF_ERROR(
      Require({{FLAGS_repeat >= 1 && FLAGS_repeat <= kMaxRepeat,
                absl::StrCat("--repeat must be from 1 to ", kMaxRepeat)}}));
  REGATTA_ASSIGN_OR_RETURN(LoadedModel loaded, LoadedModel::Open(path));
  REGATTA_RETURN_IF_ERROR(CheckRunDestinations(loaded.model()));
  REGATTA_ASSIGN_OR_RETURN(SessionRequest request,
                           SessionRequestFromFlags(loaded.model()));
  REGATTA_RETURN_IF_ERROR(CheckDeviceIsBuilt(request.options.device));
  request.options.profile = FLAGS_profile;
  Session session(std::move(loaded), request.options);
  const Model& model = session.model();

  std::vector<Tensor> inputs;
  if (!FLAGS_inputs.empty()) {
    REGATTA_ASSIGN_OR_RETURN(inputs, ReadInputsFlag(model));
  }
  REGATTA_ASSIGN_OR_RETURN(const ops::InputShapes shapes,
                           BindShapes(model, inputs, request));
  REGATTA_ASSIGN_OR_RETURN(CompiledModel compiled, session.Compile(shapes));
  if (FLAGS_inputs.empty()) {
    REGATTA_ASSIGN_OR_RETURN(inputs,
                             RandomInputs(compiled.function, FLAGS_seed));
  }

  REGATTA_ASSIGN_OR_RETURN(
      const RunResult result,
      session.Run(inputs, FLAGS_repeat, FLAGS_check || !FLAGS_outputs.empty()));
  const std::chrono::duration<double> elapsed =
      std::chrono::steady_clock::now() - start;
  if (!FLAGS_outputs.empty()) {
    REGATTA_RETURN_IF_ERROR(WriteOutputs(FLAGS_outputs, result.outputs));
  }
  if (!FLAGS_save_plan.empty()) {
    REGATTA_ASSIGN_OR_RETURN(const PlanFile stored, session.Store(compiled));
    REGATTA_ASSIGN_OR_RETURN(const std::string json, PlanToJson(stored));
    REGATTA_RETURN_IF_ERROR(WriteFile(FLAGS_save_plan, json));
  }
  std::optional<CheckResult> check;
  if (FLAGS_check) {
    REGATTA_ASSIGN_OR_RETURN(check,
                             session.Check(inputs, result, request.tolerance));
  }

  REGATTA_ASSIGN_OR_RETURN(const std::vector<CompiledModel> segments,
                           session.SegmentsOf(std::move(compiled), result));
  REGATTA_RETURN_IF_ERROR(
      ReportRun(model, segments, result, check, elapsed.count()));
  if (FLAGS_profile) {
    REGATTA_RETURN_IF_ERROR(ReportProfile(result.ranks));
  }
  if (check && !check->failure.empty()) {
    return absl::DataLossError(
        absl::StrCat("--check failed: ", check->failure));
  }
  return absl::OkStatus();
}

}  // namespace

Command RunCommand() {
  return {.name = "run",
          .operand = "MODEL",
          .summary = "Split a model over a mesh of ranks, and run it",
          .example = "examples/tiny_gpt --mesh=2x2 --check",
          .flags = Joined({"inputs", "outputs", "check", "repeat", "save_plan",
                           "profile", "trace"},
                          SessionFlags()),
          .run = Run};
}

}  // namespace regatta::cli
