#include <chrono>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/plan_file/store.h"
#include "cli/commands.h"
#include "cli/complete_options.h"
#include "cli/destination.h"
#include "cli/run_report.h"
#include "cli/step_report.h"
#include "cli/write_outputs.h"
#include "framework/base/status_macros.h"
#include "framework/io/dataset.h"
#include "framework/io/file.h"
#include "runtime/session/inputs.h"
#include "runtime/session/session.h"

namespace regatta::cli {
namespace {

// Sizes come from --inputs and --shape, which must agree, or else from a plan.
absl::StatusOr<ops::InputShapes> BindShapes(const Model& model,
                                            const ops::InputShapes& given,
                                            Options& options) {
  constexpr int64_t kTokensToRun = 128;
  if (options.inputs.empty()) {
    REGATTA_RETURN_IF_ERROR(DefaultTokenShape(model, kTokensToRun, options));
  }
  ops::InputShapes shapes = given;
  for (const auto& [name, shape] : options.plan.shapes) {
    const Shape& bound = shapes.try_emplace(name, shape).first->second;
    if (bound != shape) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--shape gives '", name, "' as ", ShapeToString(shape), ", but in ",
          options.inputs, " it is ", ShapeToString(bound)));
    }
  }
  REGATTA_ASSIGN_OR_RETURN(ops::InputShapes requested,
                           RequestedShapes(model, options.plan));
  // The file decides which optional inputs there are.
  for (const ModelTensor& input : model.optional_inputs) {
    if (options.inputs.empty() || !requested.contains(input.name)) continue;
    requested.erase(input.name);
    if (shapes.contains(input.name) && !given.contains(input.name)) {
      return absl::InvalidArgumentError(
          absl::StrCat("--shape gives '", input.name, "', but ", options.inputs,
                       " lacks it"));
    }
  }
  shapes.insert(requested.begin(), requested.end());
  REGATTA_RETURN_IF_ERROR(
      CheckSizesAreKnown(model, shapes, "--inputs=FILE.npz"));
  return shapes;
}

absl::Status Run(const std::string& path, Options& options) {
  const auto start = std::chrono::steady_clock::now();
  REGATTA_ASSIGN_OR_RETURN(LoadedModel loaded, LoadedModel::Open(path));
  REGATTA_RETURN_IF_ERROR(
      CheckDestinations({{"--outputs", options.outputs},
                         {"--save-plan", options.out, options.plan_path},
                         TraceDestination(options)},
                        FilesRead(loaded.model(), options)));
  REGATTA_ASSIGN_OR_RETURN(const SessionOptions session_options,
                           SessionOptionsFor(loaded.model(), options));
  REGATTA_RETURN_IF_ERROR(CheckDeviceIsBuilt(options.ranks.device));
  Session session(std::move(loaded), session_options);
  const Model& model = session.model();

  std::vector<Tensor> inputs;
  ops::InputShapes given;
  if (!options.inputs.empty()) {
    REGATTA_ASSIGN_OR_RETURN(const Dataset data, OpenDataset(options.inputs));
    REGATTA_ASSIGN_OR_RETURN(inputs, MatchInputs(model, data));
    given = ShapesOf(model, inputs, data);
  }
  REGATTA_ASSIGN_OR_RETURN(const ops::InputShapes shapes,
                           BindShapes(model, given, options));
  REGATTA_ASSIGN_OR_RETURN(const SegmentPlan compiled, session.Compile(shapes));
  if (options.inputs.empty()) {
    REGATTA_ASSIGN_OR_RETURN(inputs, RandomInputs(compiled.step, options.seed));
  }

  REGATTA_ASSIGN_OR_RETURN(
      const RunResult result,
      session.Run(InputShapesOf(compiled.step.batches.prologue), inputs,
                  {.steps = options.repeat,
                   .return_outputs = options.check || !options.outputs.empty(),
                   .return_buffers = options.check}));
  const std::chrono::duration<double> elapsed =
      std::chrono::steady_clock::now() - start;
  if (!options.outputs.empty()) {
    REGATTA_RETURN_IF_ERROR(WriteOutputs(options.outputs, result.outputs));
  }
  if (!options.out.empty()) {
    REGATTA_ASSIGN_OR_RETURN(const PlanFile stored, session.Store(compiled));
    REGATTA_ASSIGN_OR_RETURN(const std::string json, PlanToJson(stored));
    REGATTA_RETURN_IF_ERROR(WriteFile(options.out, json));
  }
  std::optional<CheckResult> check;
  if (options.check) {
    REGATTA_ASSIGN_OR_RETURN(check,
                             session.Check(inputs, result, options.tolerance));
  }

  REGATTA_ASSIGN_OR_RETURN(const std::vector<SegmentPlan> segments,
                           session.SegmentsOf(result));
  REGATTA_RETURN_IF_ERROR(
      ReportRun(model, segments, result, check, elapsed.count()));
  if (options.ranks.profile) {
    REGATTA_RETURN_IF_ERROR(ReportProfile(result.ranks, options.trace));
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
          .caller = kRunCommand,
          .run = Run};
}

}  // namespace regatta::cli
