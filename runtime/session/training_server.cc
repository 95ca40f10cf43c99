#include "runtime/session/training_server.h"

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "framework/base/status_macros.h"
#include "runtime/session/call_fields.h"
#include "runtime/session/message.h"
#include "runtime/session/peak_rss.h"
#include "runtime/session/rank_memory.h"
#include "runtime/session/rank_state.h"
#include "runtime/session/training.pb.h"
#include "runtime/session/training_job.h"

namespace regatta {
namespace {

using training::Request;

class TrainingServer {
 public:
  explicit TrainingServer(WorkerHandler inference)
      : inference_(std::move(inference)) {}

  absl::StatusOr<std::string> Serve(const WorkerContext& context,
                                    std::string_view bytes) {
    REGATTA_ASSIGN_OR_RETURN(const CallMessage message, DecodeMessage(bytes));
    if (!message.envelope.has_training() && inference_)
      return inference_(context, bytes);
    Request request;
    if (!request.ParseFromString(message.envelope.training()) ||
        (state_ == nullptr && !request.has_load())) {
      return absl::InternalError("a rank got a call that it cannot answer");
    }
    if (request.has_load()) return Load(context, request.load());
    if (request.has_step()) return Step(request.step(), message.tensors);
    if (request.has_save()) return Save(request.save());
    if (request.has_memory()) return Memory(context.communicator);
    REGATTA_ASSIGN_OR_RETURN(
        const std::vector<Tensor> weight,
        state_->Gather(request.fetch().name(), request.fetch().value()));
    return EncodeMessage({}, weight);
  }

 private:
  absl::StatusOr<std::string> Load(const WorkerContext& context,
                                   const training::Job& sent) {
    state_ = nullptr;
    REGATTA_ASSIGN_OR_RETURN(const TrainingJob job, DecodeJob(sent));
    REGATTA_ASSIGN_OR_RETURN(state_, RankState::Load(job, context));
    return EncodeMessage({}, {});
  }

  absl::StatusOr<std::string> Step(const Request::Step& step,
                                   absl::Span<const Tensor> batch) {
    REGATTA_ASSIGN_OR_RETURN(const CheckedStep taken,
                             state_->Step(batch, step.step(), step.rate(),
                                          static_cast<StepMode>(step.mode())));
    const StepResult& result = taken.result;
    training::Response response;
    response.set_loss(result.loss);
    response.set_gradient_norm(result.gradient_norm);
    response.set_applied(result.applied);
    response.set_gradient_scale(result.gradient_scale);
    response.mutable_unreached()->Assign(result.unreached.begin(),
                                         result.unreached.end());
    response.set_check_failure(taken.failure);
    for (const TaskProfile& task : state_->TakeTasks()) {
      *response.add_tasks() = EncodeTask(task);
    }
    call::Envelope envelope;
    envelope.set_training(response.SerializeAsString());
    return EncodeMessage(std::move(envelope), {});
  }

  absl::StatusOr<std::string> Save(const Request::Save& save) {
    RunRecord run{save.steps(), save.rows()};
    for (const call::Pair& setting : save.settings()) {
      run.settings[setting.name()] = setting.value();
    }
    REGATTA_RETURN_IF_ERROR(state_->Save(save.checkpoint(), run));
    return EncodeMessage({}, {});
  }

  absl::StatusOr<std::string> Memory(Communicator& world) {
    const RankMemory own{state_->trainer().memory(), PeakRssBytes()};
    Tensor all({DataType::kUInt8, {world.size(), sizeof(own)}});
    const std::vector<int64_t> bytes(world.size(), sizeof(own));
    REGATTA_RETURN_IF_ERROR(world.AllGather(&own, all.bytes(), bytes).Wait());
    return EncodeMessage({}, {all});
  }

  WorkerHandler inference_;
  std::unique_ptr<RankState> state_;
};

}  // namespace

WorkerHandler NewTrainingServer(WorkerHandler inference) {
  return [server = std::make_shared<TrainingServer>(std::move(inference))](
             const WorkerContext& context, std::string_view request) {
    return server->Serve(context, request);
  };
}

}  // namespace regatta
