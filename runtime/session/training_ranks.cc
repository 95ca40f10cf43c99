#include "runtime/session/training_ranks.h"

#include "framework/base/status_macros.h"
#include "runtime/session/call_fields.h"
#include "runtime/session/message.h"
#include "runtime/session/training.pb.h"

namespace regatta {
namespace {

absl::StatusOr<CallMessage> Call(WorkerPool& pool,
                                 const training::Request& request,
                                 absl::Span<const Tensor> tensors = {}) {
  call::Envelope envelope;
  envelope.set_training(request.SerializeAsString());
  REGATTA_ASSIGN_OR_RETURN(
      std::string response,
      pool.Call(EncodeMessage(std::move(envelope), tensors)));
  const auto kept = std::make_shared<const std::string>(std::move(response));
  return DecodeMessage(*kept, kept);
}

}  // namespace

absl::Status TrainingRanks::Load(const TrainingJob& job) {
  training::Request request;
  EncodeJob(job, *request.mutable_load());
  return Call(*pool_, request).status();
}

absl::StatusOr<CheckedStep> TrainingRanks::Step(absl::Span<const Tensor> batch,
                                                int64_t step, double rate,
                                                StepMode mode) {
  training::Request request;
  request.mutable_step()->set_step(step);
  request.mutable_step()->set_rate(rate);
  request.mutable_step()->set_mode(static_cast<int>(mode));
  REGATTA_ASSIGN_OR_RETURN(const CallMessage message,
                           Call(*pool_, request, batch));
  training::Response response;
  if (!response.ParseFromString(message.envelope.training())) {
    return absl::InternalError("a rank's answer is damaged");
  }
  tasks_.clear();
  for (const call::Task& task : response.tasks()) {
    tasks_.push_back(DecodeTask(task));
  }
  return CheckedStep{
      {response.loss(),
       response.gradient_norm(),
       response.applied(),
       response.gradient_scale(),
       {response.unreached().begin(), response.unreached().end()}},
      response.check_failure()};
}

absl::Status TrainingRanks::Save(const std::string& checkpoint,
                                 const RunRecord& run) {
  training::Request request;
  training::Request::Save& save = *request.mutable_save();
  save.set_checkpoint(checkpoint);
  save.set_steps(run.steps);
  save.set_rows(run.rows);
  for (const auto& [name, value] : run.settings) {
    *save.add_settings() = EncodePair(name, value);
  }
  return Call(*pool_, request).status();
}

absl::StatusOr<std::vector<RankMemory>> TrainingRanks::Memory() {
  training::Request request;
  request.set_memory(true);
  REGATTA_ASSIGN_OR_RETURN(const CallMessage message, Call(*pool_, request));
  const Tensor& all = message.tensors[0];
  return std::vector(all.data<RankMemory>(),
                     all.data<RankMemory>() + all.shape()[0]);
}

absl::StatusOr<std::optional<Tensor>> TrainingRanks::Fetch(
    const std::string& parameter, const std::string& slot) {
  training::Request request;
  *request.mutable_fetch() = EncodePair(parameter, slot);
  REGATTA_ASSIGN_OR_RETURN(const CallMessage message, Call(*pool_, request));
  if (message.tensors.empty()) return std::nullopt;
  return message.tensors[0];
}

}  // namespace regatta
