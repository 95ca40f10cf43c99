#include "runtime/session/training_job.h"

#include "framework/base/status_macros.h"
#include "runtime/session/call_fields.h"
#include "runtime/session/training.pb.h"

namespace regatta {
namespace {

using training::Job;

void Encode(const ops::LossOptions& loss, Job::Loss& sent) {
  sent.set_loss(loss.loss);
  sent.mutable_trainable()->Assign(loss.trainable.begin(),
                                   loss.trainable.end());
  sent.mutable_frozen()->Assign(loss.frozen.begin(), loss.frozen.end());
  sent.set_batch_norm(static_cast<int>(loss.batch_norm));
  sent.set_seed(loss.seed);
  sent.set_modes(static_cast<int>(loss.modes));
  sent.mutable_stop_gradient()->Assign(loss.stop_gradient.begin(),
                                       loss.stop_gradient.end());
}

ops::LossOptions Decode(const Job::Loss& sent) {
  return {.loss = sent.loss(),
          .trainable = {sent.trainable().begin(), sent.trainable().end()},
          .frozen = {sent.frozen().begin(), sent.frozen().end()},
          .batch_norm = static_cast<ops::BatchNormMode>(sent.batch_norm()),
          .seed = sent.seed(),
          .modes = static_cast<ops::LayerModes>(sent.modes()),
          .stop_gradient = {sent.stop_gradient().begin(),
                            sent.stop_gradient().end()}};
}

void Encode(const ops::OptimizerOptions& optimizer, Job::Optimizer& sent) {
  sent.set_kind(static_cast<int>(optimizer.kind));
  sent.set_momentum(optimizer.momentum);
  sent.set_beta1(optimizer.beta1);
  sent.set_beta2(optimizer.beta2);
  sent.set_epsilon(optimizer.epsilon);
  sent.set_weight_decay(optimizer.weight_decay);
  sent.set_clip_norm(optimizer.clip_norm);
  sent.set_release_gradients(optimizer.release_gradients);
  for (const auto& [name, own] : optimizer.weights) {
    Job::Weight& weight = *sent.add_weights();
    weight.set_name(name);
    weight.set_rate_scale(own.rate_scale);
    weight.set_is_clipped(own.is_clipped);
    if (!own.regularizer) continue;
    weight.set_regularizer(static_cast<int>(own.regularizer->kind));
    weight.set_factor(own.regularizer->factor);
  }
}

ops::OptimizerOptions Decode(const Job::Optimizer& sent) {
  ops::OptimizerOptions optimizer{
      .kind = static_cast<ops::OptimizerKind>(sent.kind()),
      .momentum = sent.momentum(),
      .beta1 = sent.beta1(),
      .beta2 = sent.beta2(),
      .epsilon = sent.epsilon(),
      .weight_decay = sent.weight_decay(),
      .clip_norm = sent.clip_norm(),
      .release_gradients = sent.release_gradients()};
  for (const Job::Weight& weight : sent.weights()) {
    ops::WeightOptions& own = optimizer.weights[weight.name()];
    own = {.rate_scale = weight.rate_scale(),
           .is_clipped = weight.is_clipped()};
    if (!weight.has_regularizer()) continue;
    own.regularizer = ops::Regularizer{
        static_cast<ops::Regularizer::Kind>(weight.regularizer()),
        weight.factor()};
  }
  return optimizer;
}

}  // namespace

void EncodeJob(const TrainingJob& job, Job& sent) {
  sent.set_model_path(job.model_path);
  sent.set_model_fingerprint(job.model_fingerprint);
  for (const auto& [name, shape] : job.shapes) {
    Job::Input& input = *sent.add_inputs();
    input.set_name(name);
    input.mutable_shape()->Assign(shape.begin(), shape.end());
  }
  Encode(job.step.loss, *sent.mutable_loss());
  sent.set_dtype(static_cast<int>(job.step.dtype));
  if (job.step.source.stored)
    sent.set_plan(PlanToBytes(*job.step.source.stored));
  *sent.mutable_annotations() = EncodeAnnotations(job.step.annotations);
  Encode(job.optimizer, *sent.mutable_optimizer());
  sent.set_device(static_cast<int>(job.device.kind));
  sent.set_fuse(job.device.fuse);
  sent.set_timeout_seconds(job.device.timeout_seconds);
  sent.set_profile(job.profile);
  sent.set_checkpoint(job.checkpoint);
  if (job.check_tolerance) sent.set_check_tolerance(*job.check_tolerance);
}

absl::StatusOr<TrainingJob> DecodeJob(const Job& sent) {
  TrainingJob job{
      .model_path = sent.model_path(),
      .model_fingerprint = sent.model_fingerprint(),
      .step = {Decode(sent.loss()), static_cast<DataType>(sent.dtype())},
      .optimizer = Decode(sent.optimizer()),
      .device = {.kind = static_cast<DeviceKind>(sent.device()),
                 .fuse = sent.fuse(),
                 .timeout_seconds = sent.timeout_seconds()},
      .profile = sent.profile(),
      .checkpoint = sent.checkpoint()};
  if (sent.has_check_tolerance()) job.check_tolerance = sent.check_tolerance();
  for (const Job::Input& input : sent.inputs()) {
    job.shapes[input.name()].assign(input.shape().begin(), input.shape().end());
  }
  REGATTA_ASSIGN_OR_RETURN(job.step.source.stored, PlanFromBytes(sent.plan()));
  REGATTA_ASSIGN_OR_RETURN(job.step.annotations,
                           DecodeAnnotations(sent.annotations()));
  return job;
}

}  // namespace regatta
