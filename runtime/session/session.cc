#include "runtime/session/session.h"

#include <algorithm>
#include <memory>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "framework/base/status_macros.h"
#include "runtime/session/inputs.h"
#include "runtime/step/compare.h"

namespace regatta {
namespace {

void AddComparison(std::string_view role, std::string_view name,
                   const Tensor& actual, const Tensor& expected,
                   double tolerance, CheckResult& check) {
  const Difference difference = Compare(actual, expected);
  check.max_abs_error = std::max(check.max_abs_error, difference.max_abs_error);
  check.largest_value = std::max(check.largest_value, difference.largest_value);
  if (!check.failure.empty()) return;
  if (actual.shape() != expected.shape()) {
    check.failure = absl::StrFormat("%s '%s' has the shape %s, not %s", role,
                                    name, ShapeToString(actual.shape()),
                                    ShapeToString(expected.shape()));
  } else if (difference.Exceeds(tolerance)) {
    check.failure = absl::StrFormat(
        "%s '%s' is off by %.3g in values up to %.3g", role, name,
        difference.max_abs_error, difference.largest_value);
  }
}

}  // namespace

Session::Session(LoadedModel model, const SessionOptions& options,
                 PoolStarter start_pool)
    : driver_(std::move(model), options.plan, options.ranks,
              std::move(start_pool)),
      next_step_(options.first_step) {}

absl::StatusOr<SegmentPlan> Session::Compile(const ops::InputShapes& shapes) {
  REGATTA_ASSIGN_OR_RETURN(const auto first, driver_.PlanFirst(shapes));
  return *first;
}

// What the ranks of a launcher, each with a command line of its own, must have
// in common. Without a cluster, the search plans for the memory of the machine
// that it runs on, so their plans may differ. They all follow rank 0's.
std::string Session::AgreedPlan(const StepPlan& plan) const {
  const PlanOptions& options = driver_.planner().options();
  std::string text = plan.mesh.ToString();
  if (!options.Searches() || !options.cluster.empty()) {
    return absl::StrCat(text, ";", plan.forward.Fingerprint(), ";",
                        plan.chunks(), ";", plan.batches.count);
  }
  for (const Pin& pin : options.request.pins) {
    absl::StrAppend(&text, ";", pin.pattern, "=", pin.layout);
  }
  return text;
}

absl::StatusOr<RunResult> Session::Run(absl::Span<const Tensor> inputs,
                                       const RunOptions& options) {
  if (inputs.size() != model().inputs.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the model takes ", model().inputs.size(), " inputs, not ",
                     inputs.size()));
  }
  return Run(ShapesOf(model(), inputs), inputs, options);
}

absl::StatusOr<RunResult> Session::Run(const ops::InputShapes& shapes,
                                       absl::Span<const Tensor> inputs,
                                       const RunOptions& options) {
  RunCall call{{shapes}, {inputs.begin(), inputs.end()}, next_step_, options};
  call.options.steps = std::max(options.steps, 1);
  if (!driver_.has_ranks()) {
    REGATTA_ASSIGN_OR_RETURN(const auto first,
                             driver_.PlanFirst(call.key.shapes));
    REGATTA_RETURN_IF_ERROR(
        driver_.StartRanks({{"model", driver_.loaded().fingerprint()},
                            {"seed", absl::StrCat(next_step_)},
                            {"plan", AgreedPlan(first->step)}}));
  }
  REGATTA_ASSIGN_OR_RETURN(RunResponse response, driver_.Run(call));
  next_step_ += call.options.steps;
  RunResult result{.step_seconds = std::vector<double>(call.options.steps),
                   .ranks = std::move(response.ranks),
                   .step = static_cast<int64_t>(next_step_ - 1),
                   .key = std::move(response.key),
                   .buffers = std::move(response.buffers)};
  for (const RankReport& rank : result.ranks) {
    std::ranges::transform(result.step_seconds, rank.step_seconds,
                           result.step_seconds.begin(), std::ranges::max);
  }
  for (size_t i = 0; i < response.outputs.size(); ++i) {
    result.outputs.push_back(
        {model().outputs[i].name, std::move(response.outputs[i])});
  }
  return result;
}

absl::StatusOr<CheckResult> Session::Check(absl::Span<const Tensor> inputs,
                                           const RunResult& result,
                                           double tolerance) {
  if (result.ranks.empty() || result.outputs.size() != model().outputs.size()) {
    return absl::InvalidArgumentError("a check needs the outputs of a run");
  }
  if (!result.buffers) {
    return absl::InvalidArgumentError(
        "the model writes buffers, so a check needs a run that returned them");
  }
  const auto& [before, after] = *result.buffers;
  RunResponse expected;
  {
    Driver reference = driver_.Reference(result.ranks[0].threads, before);
    REGATTA_RETURN_IF_ERROR(reference.PlanFirst(result.key.shapes).status());
    REGATTA_RETURN_IF_ERROR(reference.StartRanks());
    REGATTA_ASSIGN_OR_RETURN(expected,
                             reference.Run({{result.key.shapes},
                                            {inputs.begin(), inputs.end()},
                                            static_cast<uint64_t>(result.step),
                                            {.return_buffers = true}}));
  }
  CheckResult check;
  for (size_t i = 0; i < expected.outputs.size(); ++i) {
    const auto& [name, output] = result.outputs[i];
    AddComparison("output", name, output, expected.outputs[i], tolerance,
                  check);
  }
  for (const auto& [name, buffer] : expected.buffers->second) {
    if (!after.contains(name)) continue;
    AddComparison("buffer", name, after.at(name), buffer, tolerance, check);
  }
  if (check.failure.empty()) return check;
  REGATTA_ASSIGN_OR_RETURN(const std::string cause,
                           ExplainDifference(inputs, result, tolerance));
  absl::StrAppend(&check.failure, "; ", cause);
  return check;
}

absl::StatusOr<std::string> Session::ExplainDifference(
    absl::Span<const Tensor> inputs, const RunResult& result,
    double tolerance) {
  REGATTA_ASSIGN_OR_RETURN(std::shared_ptr<const SegmentPlan> segment,
                           driver_.PlanFirst(result.key.shapes));
  DifferenceCall call{.inputs = {inputs.begin(), inputs.end()},
                      .buffers = result.buffers->first,
                      .step = result.step,
                      .tolerance = tolerance};
  while (true) {
    call.plan = {segment, &segment->step};
    REGATTA_ASSIGN_OR_RETURN(const DifferenceCall::Response found,
                             driver_.Call(call));
    if (!found.first.empty()) {
      return "the first op that differs is " + found.first;
    }
    if (segment->rest == nullptr) break;
    // The next segment starts from the right values.
    const absl::Span<const Tensor> results = found.results;
    const size_t answers = segment->num_answers;
    call.inputs.assign(results.begin() + answers, results.end());
    REGATTA_ASSIGN_OR_RETURN(
        SegmentPlan next,
        driver_.planner().PlanNext(*segment, results.first(answers)));
    segment = std::make_shared<const SegmentPlan>(std::move(next));
  }
  const DataType dtype =
      driver_.planner().options().dtype.value_or(DataType::kFloat32);
  return absl::StrCat(
      "run one by one the ops all agree, so the difference comes from fusing "
      "them",
      dtype == DataType::kFloat32
          ? ""
          : absl::StrCat(" or from rounding to ", DataTypeName(dtype)));
}

}  // namespace regatta
