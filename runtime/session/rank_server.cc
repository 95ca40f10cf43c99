#include "runtime/session/rank_server.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "ir/passes/fingerprint.h"
#include "ops/import/import.h"
#include "ops/import/step_input.h"
#include "runtime/device/open_device.h"
#include "runtime/session/call.pb.h"
#include "runtime/session/call_fields.h"
#include "runtime/session/compile.h"
#include "runtime/session/dump.h"
#include "runtime/session/first_difference.h"
#include "runtime/session/inputs.h"
#include "runtime/session/loaded_model.h"
#include "runtime/session/message.h"
#include "runtime/session/peak_rss.h"
#include "runtime/session/rank_runner.h"
#include "runtime/session/runner_cache.h"
#include "runtime/session/same_model.h"
#include "runtime/session/segments.h"
#include "runtime/session/shared_plan.h"

namespace regatta {
namespace {

// Adds one segment's share.
void Describe(RankRunner& runner, call::RankReport& report) {
  report.set_flops(report.flops() + runner.flops());
  report.set_parameter_bytes(report.parameter_bytes() +
                             runner.executable().bytes().parameters);
  report.set_arena_bytes(
      std::max(report.arena_bytes(), runner.executable().bytes().arena));
  for (const TaskProfile& task : runner.executable().profile()) {
    *report.add_tasks() = EncodeTask(task);
  }
}

absl::Status GatherReports(const call::RankReport& own, Communicator& world,
                           call::Response& response) {
  const std::string bytes = own.SerializeAsString();
  const int64_t size = std::ssize(bytes);
  std::vector<int64_t> sizes(world.size());
  const std::vector<int64_t> size_bytes(world.size(), sizeof(size));
  REGATTA_RETURN_IF_ERROR(
      world.AllGather(&size, sizes.data(), size_bytes).Wait());
  std::string all(std::reduce(sizes.begin(), sizes.end()), '\0');
  REGATTA_RETURN_IF_ERROR(
      world.AllGather(bytes.data(), all.data(), sizes).Wait());
  std::string_view rest = all;
  for (int64_t part : sizes) {
    if (!response.add_ranks()->ParseFromString(rest.substr(0, part))) {
      return absl::InternalError("a rank's report is damaged");
    }
    rest.remove_prefix(part);
  }
  return absl::OkStatus();
}

class RankServer {
 public:
  absl::StatusOr<std::string> Serve(const WorkerContext& context,
                                    std::string_view bytes) {
    REGATTA_ASSIGN_OR_RETURN(const CallMessage message, DecodeMessage(bytes));
    const call::Request& request = message.envelope.request();
    if (request.has_job())
      REGATTA_RETURN_IF_ERROR(Load(context, request.job()));
    absl::StatusOr<std::string> response =
        request.has_tolerance() ? Diagnose(context, request, message.tensors)
                                : Run(context, request, message.tensors);
    // Embedding tables stay in the file, and new sizes read it again.
    REGATTA_RETURN_IF_ERROR(loaded_.weights().CheckUnchanged());
    return response;
  }

 private:
  absl::Status Load(const WorkerContext& context, const call::Job& job) {
    job_ = job;
    runners_ = RunnerCache();
    device_ = nullptr;
    REGATTA_ASSIGN_OR_RETURN(
        device_,
        OpenDevice(context.communicator,
                   {.kind = job.on_gpu() ? DeviceKind::kCuda : DeviceKind::kCpu,
                    .threads = context.threads,
                    .fuse = job.fuse(),
                    .timeout_seconds = job.timeout_seconds(),
                    .may_pipeline = false}));
    REGATTA_ASSIGN_OR_RETURN(
        loaded_, OpenOnRanks(job.model_path(), job.model_fingerprint(),
                             context.communicator));
    import_options_.graph = ops::GraphToImport(loaded_.model());
    plan_ = {};
    REGATTA_ASSIGN_OR_RETURN(plan_.first, PlanFromBytes(job.plan()));
    for (const call::Pair& weight : job.weights()) {
      plan_.weights[weight.name()] = weight.value();
    }
    pins_.clear();
    for (const call::Pair& pin : job.pins()) {
      pins_.push_back({pin.name(), pin.value()});
    }
    REGATTA_ASSIGN_OR_RETURN(annotations_,
                             DecodeAnnotations(job.annotations()));
    return absl::OkStatus();
  }

  absl::StatusOr<CompiledModel> CompileFirst(
      const ops::InputShapes& shapes) const {
    return Compile(
        loaded_.model(), shapes, plan_.first.mesh, pins_, nullptr,
        import_options_, annotations_, static_cast<DataType>(job_.precision()),
        [this](const SegmentToPlan& segment) { return plan_.For(segment); });
  }

  // `previous` is null for the first segment.
  absl::StatusOr<std::shared_ptr<ReadySegment>> SegmentFor(
      const WorkerContext& context, const RunnerCache::Key& key,
      const Handover* previous = nullptr,
      absl::Span<const Tensor> answers = {}) {
    // Making a segment is collective, and a call that failed may have left it
    // on only some ranks.
    std::shared_ptr<ReadySegment> kept = runners_.Find(key);
    bool all_have_it = kept != nullptr;
    REGATTA_RETURN_IF_ERROR(context.communicator
                                .AllReduce(&all_have_it, &all_have_it, 1,
                                           DataType::kBool, Reduction::kMin)
                                .Wait());
    if (all_have_it) return kept;
    const Model& model = loaded_.model();
    REGATTA_ASSIGN_OR_RETURN(
        const CompiledModel compiled,
        previous == nullptr
            ? CompileFirst(key.shapes)
            : CompileNext(model, *previous, answers, plan_.first.mesh, pins_));
    if (plan_.first.mesh.size() > 1) {
      // Ranks on several machines may be different builds of Regatta.
      REGATTA_RETURN_IF_ERROR(RequireSameOnAllRanks(
          context.communicator, "compiled model",
          absl::StrCat(ir::Fingerprint(compiled.function), "-",
                       compiled.plan.Fingerprint())));
    }
    PassDump dump(
        job_.dump_dir(),
        absl::StrCat(
            "rank", context.communicator.rank(),
            key.segment == 0 ? "" : absl::StrCat("-stage", key.segment)));
    REGATTA_ASSIGN_OR_RETURN(
        RankRunner runner,
        RankRunner::Create(
            compiled.function, compiled.plan,
            loaded_.ParametersOf(compiled.function), *device_,
            {.profile = job_.profile(), .dump = dump.Observer()}));
    REGATTA_RETURN_IF_ERROR(dump.status());
    return runners_.Add(key, {std::move(runner), compiled.next,
                              ops::TakesStep(compiled.function)});
  }

  struct Step {
    RunnerCache::Key key;
    std::vector<std::shared_ptr<ReadySegment>> segments;
    std::vector<Tensor> values;
    int64_t number = 0;
    double copy_seconds = 0;
  };

  // Takes a step that has its first segment and inputs on to its outputs.
  absl::Status RunSegments(const WorkerContext& context, Step& step) {
    while (true) {
      ReadySegment& segment = *step.segments.back();
      if (segment.takes_step) step.values.push_back(StepTensor(step.number));
      REGATTA_ASSIGN_OR_RETURN(step.values,
                               segment.runner.executable().Run(step.values));
      step.copy_seconds += segment.runner.executable().copy_seconds();
      if (segment.next.rest == nullptr) return absl::OkStatus();
      const std::vector<Tensor> answers =
          TakeAnswers(segment.next, step.values);
      ++step.key.segment;
      AppendToHistory(answers, step.key.history);
      REGATTA_ASSIGN_OR_RETURN(
          step.segments.emplace_back(),
          SegmentFor(context, step.key, &segment.next, answers));
    }
  }

  absl::StatusOr<std::string> Run(const WorkerContext& context,
                                  const call::Request& request,
                                  absl::Span<const Tensor> inputs) {
    Communicator& world = context.communicator;
    const RunnerCache::Key key{ShapesOf(loaded_.model(), inputs)};
    REGATTA_ASSIGN_OR_RETURN(const auto first, SegmentFor(context, key));
    const std::vector<Tensor> shards = first->runner.ShardInputs(inputs);
    call::RankReport report;
    Step step;
    for (int count = 0; count < request.steps(); ++count) {
      step = {key,
              {first},
              shards,
              static_cast<int64_t>(request.first_step() + count)};
      REGATTA_RETURN_IF_ERROR(world.Barrier().Wait());
      const auto start = std::chrono::steady_clock::now();
      REGATTA_RETURN_IF_ERROR(RunSegments(context, step));
      const std::chrono::duration<double> taken =
          std::chrono::steady_clock::now() - start;
      // Between segments, the copies are part of the work.
      report.add_step_seconds(
          taken.count() - (step.segments.size() == 1 ? step.copy_seconds : 0));
    }
    report.set_threads(context.threads);
    report.set_peak_rss_bytes(PeakRssBytes());
    for (const auto& segment : step.segments) Describe(segment->runner, report);

    call::Envelope envelope;
    envelope.mutable_response()->set_history(step.key.history);
    REGATTA_RETURN_IF_ERROR(
        GatherReports(report, world, *envelope.mutable_response()));
    if (!request.return_outputs()) return EncodeMessage(envelope, {});
    REGATTA_ASSIGN_OR_RETURN(
        const std::vector<Tensor> outputs,
        step.segments.back()->runner.GatherOutputs(step.values));
    return world.rank() == 0 ? EncodeMessage(envelope, outputs) : std::string();
  }

  absl::StatusOr<std::string> Diagnose(const WorkerContext& context,
                                       const call::Request& request,
                                       absl::Span<const Tensor> inputs) {
    REGATTA_ASSIGN_OR_RETURN(CompiledModel compiled,
                             CompileFirst(ShapesOf(loaded_.model(), inputs)));
    std::string first;
    const auto compare = [&](const CompiledModel& segment,
                             absl::Span<const Tensor> whole) -> absl::Status {
      REGATTA_ASSIGN_OR_RETURN(
          const std::string found,
          FindFirstDifference(segment.function, segment.plan,
                              loaded_.ParametersOf(segment.function), whole,
                              request.tolerance(), *device_, context.threads));
      if (first.empty()) first = found;
      return absl::OkStatus();
    };
    const auto step = static_cast<int64_t>(request.first_step());
    std::vector<Tensor> with_step(inputs.begin(), inputs.end());
    if (ops::TakesStep(compiled.function))
      with_step.push_back(StepTensor(step));
    // A later segment starts from the right values, which every rank computes.
    REGATTA_RETURN_IF_ERROR(compiled.next.rest == nullptr
                                ? compare(compiled, with_step)
                                : RunUnsplit(loaded_, std::move(compiled),
                                             pins_, inputs, step,
                                             context.threads, compare)
                                      .status());
    call::Envelope envelope;
    envelope.mutable_response()->set_first_difference(first);
    return EncodeMessage(envelope, {});
  }

  call::Job job_;
  LoadedModel loaded_;
  ops::ImportOptions import_options_;
  SharedPlan plan_;
  std::vector<Pin> pins_;
  Annotations annotations_;
  std::unique_ptr<Device> device_;
  RunnerCache runners_;
};

}  // namespace

WorkerHandler NewRankServer() {
  return [server = std::make_shared<RankServer>()](const WorkerContext& context,
                                                   std::string_view request) {
    return server->Serve(context, request);
  };
}

}  // namespace regatta
