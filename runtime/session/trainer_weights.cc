// What a Trainer gives of its weights and their gradients.

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/io/convert.h"
#include "framework/io/find_weight.h"
#include "ops/autodiff/lora_factors.h"
#include "runtime/checkpoint/writer.h"
#include "runtime/session/trainer.h"
#include "runtime/step/rank_step.h"

namespace regatta {
namespace {

absl::StatusOr<const ModelTensor*> FindParameter(
    const std::vector<ModelTensor>& parameters, const std::string& name) {
  if (const ModelTensor* found = FindWeight(parameters, name)) return found;
  return absl::NotFoundError(
      absl::StrCat("the model has no weight '", name, "'"));
}

const ops::LoraTarget* FindTarget(const SegmentPlan& planned,
                                  const std::string& weight) {
  const auto found =
      std::ranges::find(planned.lora_targets, weight, &ops::LoraTarget::weight);
  return found == planned.lora_targets.end() ? nullptr : &*found;
}

}  // namespace

absl::Status Trainer::ListWeights() {
  const ops::LossOptions& loss = options_.plan.loss;
  parameters_ = ops::ParametersWithFactors(model(), planned().lora_targets,
                                           loss.lora.rank);
  REGATTA_RETURN_IF_ERROR(ApplyWeightRules(options_.weights, model(),
                                           parameters_, options_.optimizer));
  REGATTA_RETURN_IF_ERROR(ops::CheckOptimizer(options_.optimizer));
  REGATTA_ASSIGN_OR_RETURN(
      first_values_, ops::FirstLoraValues(model(), loss, planned().lora_targets,
                                          planned().step.module()));
  for (const auto& [name, value] : first_values_) {
    const absl::Status finite = CheckFinite(value, DescribeTensor(name, ""));
    if (finite.ok()) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(loss.lora.adapter, ": ", finite.message()));
  }
  return absl::OkStatus();
}

// A checkpoint may lack a setting that is empty.
void Trainer::AddLoraSettings(
    std::map<std::string, std::string>& settings) const {
  const ops::LoraOptions& lora = options_.plan.loss.lora;
  std::string& rank = settings["--lora"];
  std::string& alpha = settings["--lora-alpha"];
  std::string& dropout = settings["--lora-dropout"];
  std::string& adapter = settings["--lora-from"];
  if (lora.rank == 0) return;
  rank = absl::StrCat(lora.rank);
  alpha = absl::StrCat(lora.alpha.value_or(static_cast<double>(lora.rank)));
  dropout = absl::StrCat(lora.dropout.value_or(0));
  if (lora.adapter.empty()) return;
  absl::crc32c_t crc{0};
  for (const auto& [name, value] : first_values_) {
    crc = absl::ExtendCrc32c(
        crc, std::string_view(value.data<char>(), value.byte_size()));
  }
  adapter = absl::StrCat("checksum ", crc);
}

absl::StatusOr<std::optional<Tensor>> Trainer::Gradient(
    const std::string& name) {
  REGATTA_RETURN_IF_ERROR(FindParameter(parameters_, name).status());
  if (!last_) {
    return absl::FailedPreconditionError("no step has given gradients");
  }
  if (last_->unreached.contains(name)) return std::nullopt;
  REGATTA_ASSIGN_OR_RETURN(
      const std::optional<Tensor> held,
      driver_.Call(FetchCall{driver_.key(), name, kGradientSlot}));
  if (!held) return std::nullopt;
  return ScaleGradient(*held, *last_);
}

absl::StatusOr<Tensor> Trainer::UnmergedWeight(const std::string& name) {
  REGATTA_ASSIGN_OR_RETURN(const ModelTensor* parameter,
                           FindParameter(parameters_, name));
  REGATTA_RETURN_IF_ERROR(LoadRanks());
  REGATTA_ASSIGN_OR_RETURN(std::optional<Tensor> held,
                           driver_.Call(FetchCall{driver_.key(), name}));
  if (!held.has_value()) {
    absl::StatusOr<Tensor> copy = saved_weights_.Read(name);
    if (copy.ok()) {
      held = *copy;
    } else if (saved_weights_.IsOnRanks(name)) {
      const FetchCall frozen{
          .key = driver_.key(), .parameter = name, .is_frozen = true};
      REGATTA_ASSIGN_OR_RETURN(held, driver_.Call(frozen));
    }
    if (!held.has_value()) return copy.status();
  }
  // The ranks keep a float32 master of a weight that is declared as a half, and
  // a folder may store a float32 weight in any type.
  absl::StatusOr<Tensor> declared = ConvertSafely(*held, parameter->type.dtype);
  REGATTA_RETURN_IF_ERROR(
      Annotate(declared.status(), DescribeTensor(name, "")));
  return declared;
}

std::vector<ModelTensor> Trainer::MergedParameters() const {
  std::vector<ModelTensor> merged = model().parameters;
  const ModelTensor* table = TiedTable(model());
  if (table != nullptr && FindTarget(planned(), kHeadWeight) != nullptr) {
    merged.push_back({kHeadWeight, kHeadWeight, table->type});
    std::ranges::sort(merged, {}, &ModelTensor::name);
  }
  return merged;
}

absl::StatusOr<Tensor> Trainer::Weight(const std::string& name) {
  const ops::LoraTarget* target = FindTarget(planned(), name);
  if (target == nullptr) return UnmergedWeight(name);
  REGATTA_ASSIGN_OR_RETURN(const Tensor weight,
                           UnmergedWeight(FindBaseWeight(model(), name)->name));
  REGATTA_ASSIGN_OR_RETURN(const Tensor a, UnmergedWeight(target->a));
  REGATTA_ASSIGN_OR_RETURN(const Tensor b, UnmergedWeight(target->b));
  return ops::MergeFactors(weight, a, b, options_.plan.loss.lora.scale(),
                           target->is_in_by_out);
}

absl::StatusOr<Tensor> Trainer::WeightToExport(const std::string& name) {
  REGATTA_ASSIGN_OR_RETURN(Tensor weight, Weight(name));
  // A frozen mask may hold infinities.
  if (planned().step.module().trainable.contains(name) ||
      FindTarget(planned(), name) != nullptr) {
    REGATTA_RETURN_IF_ERROR(CheckFinite(weight, DescribeTensor(name, "")));
  }
  return weight;
}

absl::StatusOr<Export> Trainer::PrepareExport(
    const std::string& prefix, absl::Span<const std::string> outputs) const {
  return regatta::PrepareExport(model(), program_contents_, prefix, outputs);
}

absl::Status Trainer::WriteExport(const Export& target) {
  return regatta::WriteExport(
      target, [&](const std::string& name) { return WeightToExport(name); });
}

}  // namespace regatta
