#include "runtime/session/session.h"

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "auto_parallel/plan_file/restore.h"
#include "auto_parallel/plan_file/store.h"
#include "framework/base/status_macros.h"
#include "runtime/ranks/job_cluster.h"
#include "runtime/session/call.pb.h"
#include "runtime/session/call_fields.h"
#include "runtime/session/compare.h"
#include "runtime/session/dump.h"
#include "runtime/session/inputs.h"
#include "runtime/session/message.h"

namespace regatta {
namespace {

// Ranks may start in another folder.
std::string Absolute(const std::string& path) {
  std::error_code error;
  return path.empty() ? path : std::filesystem::absolute(path, error).string();
}

call::Job JobOf(const LoadedModel& loaded, const SessionOptions& options,
                absl::Span<const Pin> pins, const SharedPlan& plan) {
  call::Job job;
  job.set_model_path(Absolute(loaded.model().program_path));
  job.set_model_fingerprint(loaded.FingerprintWithFiles());
  job.set_plan(PlanToBytes(plan.first));
  for (const auto& [name, layout] : plan.weights) {
    *job.add_weights() = EncodePair(name, layout);
  }
  for (const Pin& pin : pins) {
    *job.add_pins() = EncodePair(pin.pattern, pin.layout);
  }
  *job.mutable_annotations() = EncodeAnnotations(options.annotations);
  job.set_fuse(options.fuse);
  job.set_profile(options.profile);
  job.set_dump_dir(Absolute(options.dump_dir));
  job.set_on_gpu(options.device == DeviceKind::kCuda);
  job.set_timeout_seconds(options.timeout_seconds);
  job.set_precision(static_cast<int>(options.precision));
  return job;
}

// What the ranks of a launcher, each with a command line of its own, must have
// in common. Without a cluster, the search plans for the memory of the machine
// that it runs on, so their plans may differ. They all follow rank 0's.
std::string AgreedPlan(const SessionOptions& options, const SharedPlan& plan) {
  if (!options.source.Searches() || !options.source.cluster.empty()) {
    return absl::StrCat(absl::ComputeCrc32c(PlanToBytes(plan.first)));
  }
  std::string request = options.mesh.ToString();
  for (const Pin& pin : options.pins) {
    absl::StrAppend(&request, ";", pin.pattern, "=", pin.layout);
  }
  return request;
}

void AddReport(const call::RankReport& report, RunResult& result) {
  RankReport& rank = result.ranks.emplace_back(
      report.threads(), report.flops(), report.parameter_bytes(),
      report.arena_bytes(), report.peak_rss_bytes());
  for (const call::Task& task : report.tasks()) {
    rank.tasks.push_back(DecodeTask(task));
  }
  result.step_seconds.resize(report.step_seconds_size());
  for (int step = 0; step < report.step_seconds_size(); ++step) {
    result.step_seconds[step] =
        std::max(result.step_seconds[step], report.step_seconds(step));
  }
}

}  // namespace

Session::Session(LoadedModel model, SessionOptions options, SessionHost host)
    : loaded_(std::move(model)),
      options_(std::move(options)),
      host_(std::move(host)) {
  if (const std::optional<PlanFile>& stored = options_.source.stored) {
    options_.mesh = stored->mesh;
    pins_ = stored->pins;
  }
  pins_.insert(pins_.end(), options_.pins.begin(), options_.pins.end());
}

absl::StatusOr<Plan> Session::PlanSegment(const SegmentToPlan& segment) {
  if (plan_) return plan_->For(segment);
  const DeviceSpec::Kind kind = options_.device == DeviceKind::kCuda
                                    ? DeviceSpec::Kind::kGpu
                                    : DeviceSpec::Kind::kCpu;
  REGATTA_ASSIGN_OR_RETURN(SearchOptions search,
                           SearchOptionsFor(options_.source, options_.mesh,
                                            !segment.pinned.empty(), kind));
  if (options_.source.cluster.empty()) {
    search.cluster = GuessJobCluster(options_.mesh.size(), kind);
  }
  REGATTA_ASSIGN_OR_RETURN(
      Plan plan, ChoosePlan(segment, options_.source, options_.mesh, search,
                            options_.pins));
  REGATTA_ASSIGN_OR_RETURN(plan_, SharedPlan::Of(segment, plan));
  options_.mesh = plan.mesh;
  return plan;
}

absl::StatusOr<CompiledModel> Session::Compile(const ops::InputShapes& shapes) {
  PassDump dump(options_.dump_dir, "model");
  absl::StatusOr<CompiledModel> compiled = regatta::Compile(
      model(), shapes, options_.mesh, pins_, dump.Observer(), options_.import,
      options_.annotations, options_.precision,
      [this](const SegmentToPlan& segment) { return PlanSegment(segment); });
  if (compiled.ok() && !options_.dump_dir.empty()) {
    dump.Add("dist-attrs",
             ToString(PlannedDistAttrs(compiled->function, compiled->plan,
                                       compiled->pinned)));
  }
  REGATTA_RETURN_IF_ERROR(dump.status());
  return compiled;
}

absl::StatusOr<PlanFile> Session::Store(const CompiledModel& compiled) const {
  // What a run has no say in, such as the pricing, stays as it was given.
  PlanFile step = options_.source.stored.value_or(PlanFile());
  step.model_fingerprint = model().fingerprint;
  step.dtype = options_.precision;
  if (!options_.source.cluster.empty()) step.cluster = options_.source.cluster;
  step.pins = pins_;
  REGATTA_ASSIGN_OR_RETURN(
      PlanFile stored,
      StoreInference(compiled.function, compiled.plan, step,
                     compiled.next.rest ? NamesInAllStages(model())
                                        : std::vector<ir::Binding>()));
  const auto shapes = WithBatch(model(), stored.input_shapes, step.batch);
  if (shapes.ok() && *shapes == stored.input_shapes) stored.batch = step.batch;
  return stored;
}

absl::Status Session::StartRanks(absl::Span<const Tensor> inputs) {
  if (!plan_)
    REGATTA_RETURN_IF_ERROR(Compile(ShapesOf(model(), inputs)).status());
  REGATTA_ASSIGN_OR_RETURN(
      pool_, host_.start_pool(
                 {.ranks = static_cast<int>(options_.mesh.size()),
                  .threads = options_.threads,
                  .timeout_seconds = options_.timeout_seconds,
                  .must_agree = {{"model", loaded_.fingerprint()},
                                 {"seed", absl::StrCat(options_.first_step)},
                                 {"plan", AgreedPlan(options_, *plan_)}}}));
  return absl::OkStatus();
}

absl::StatusOr<CallMessage> Session::Call(call::Request request,
                                          absl::Span<const Tensor> inputs) {
  if (inputs.size() != model().inputs.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the model takes ", model().inputs.size(), " inputs, not ",
                     inputs.size()));
  }
  if (pool_ == nullptr) REGATTA_RETURN_IF_ERROR(StartRanks(inputs));
  if (!ranks_have_job_)
    *request.mutable_job() = JobOf(loaded_, options_, pins_, *plan_);
  call::Envelope envelope;
  *envelope.mutable_request() = std::move(request);
  REGATTA_ASSIGN_OR_RETURN(
      std::string response,
      pool_->Call(EncodeMessage(std::move(envelope), inputs)));
  ranks_have_job_ = true;
  const auto kept = std::make_shared<const std::string>(std::move(response));
  return DecodeMessage(*kept, kept);
}

absl::StatusOr<RunResult> Session::Run(absl::Span<const Tensor> inputs,
                                       int steps, bool return_outputs) {
  call::Request request;
  request.set_steps(std::max(steps, 1));
  request.set_return_outputs(return_outputs);
  request.set_first_step(next_step_);
  REGATTA_ASSIGN_OR_RETURN(CallMessage message,
                           Call(std::move(request), inputs));
  next_step_ += std::max(steps, 1);
  RunResult result{.history = message.envelope.response().history(),
                   .step = static_cast<int64_t>(next_step_ - 1)};
  for (const call::RankReport& report : message.envelope.response().ranks()) {
    AddReport(report, result);
  }
  for (size_t i = 0; i < message.tensors.size(); ++i) {
    result.outputs.push_back(
        {model().outputs[i].name, std::move(message.tensors[i])});
  }
  return result;
}

absl::StatusOr<CheckResult> Session::Check(absl::Span<const Tensor> inputs,
                                           const RunResult& result,
                                           double tolerance) {
  if (result.ranks.empty() || result.outputs.size() != model().outputs.size()) {
    return absl::InvalidArgumentError("a check needs the outputs of a run");
  }
  REGATTA_ASSIGN_OR_RETURN(
      const std::vector<Tensor> expected,
      host_.run_unsplit(loaded_, inputs, result.step, result.ranks[0].threads));
  REGATTA_RETURN_IF_ERROR(loaded_.weights().CheckUnchanged());

  CheckResult check;
  for (size_t i = 0; i < expected.size(); ++i) {
    const NamedTensor& output = result.outputs.at(i);
    const Difference difference = Compare(output.tensor, expected[i]);
    check.max_abs_error =
        std::max(check.max_abs_error, difference.max_abs_error);
    check.largest_value =
        std::max(check.largest_value, difference.largest_value);
    if (check.failure.empty() && output.tensor.shape() != expected[i].shape()) {
      check.failure =
          absl::StrFormat("output '%s' has the shape %s, not %s", output.name,
                          ShapeToString(output.tensor.shape()),
                          ShapeToString(expected[i].shape()));
    }
    if (check.failure.empty() && difference.Exceeds(tolerance)) {
      check.failure = absl::StrFormat(
          "output '%s' is off by %.3g in values up to %.3g", output.name,
          difference.max_abs_error, difference.largest_value);
    }
  }
  if (check.failure.empty()) return check;

  call::Request request;
  request.set_tolerance(tolerance);
  request.set_first_step(result.step);
  REGATTA_ASSIGN_OR_RETURN(const CallMessage message,
                           Call(std::move(request), inputs));
  const std::string& first = message.envelope.response().first_difference();
  if (!first.empty()) {
    absl::StrAppend(&check.failure, "; the first op that differs is ", first);
    return check;
  }
  absl::StrAppend(&check.failure,
                  "; run one by one the ops all agree, so the difference comes "
                  "from fusing them");
  if (options_.precision != DataType::kFloat32) {
    absl::StrAppend(&check.failure, " or from rounding to ",
                    DataTypeName(options_.precision));
  }
  return check;
}

}  // namespace regatta
