// What a Trainer gives of its weights and their gradients.

#include <algorithm>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/io/convert.h"
#include "runtime/checkpoint/writer.h"
#include "runtime/session/trainer.h"
#include "runtime/step/rank_step.h"

namespace regatta {

absl::StatusOr<std::optional<Tensor>> Trainer::Gradient(
    const std::string& name) {
  if (!std::ranges::binary_search(model().parameters, name, {},
                                  &ModelTensor::name)) {
    return absl::NotFoundError(
        absl::StrCat("the model has no weight '", name, "'"));
  }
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

absl::StatusOr<Tensor> Trainer::Weight(const std::string& name) {
  REGATTA_ASSIGN_OR_RETURN(const Tensor saved, weights().Find(name));
  REGATTA_RETURN_IF_ERROR(LoadRanks());
  REGATTA_ASSIGN_OR_RETURN(std::optional<Tensor> held,
                           driver_.Call(FetchCall{driver_.key(), name}));
  if (!held.has_value()) {
    absl::StatusOr<Tensor> copy = saved_weights_.Read(name);
    if (copy.ok() || !saved_weights_.IsOnRanks(name)) return copy;
    const FetchCall frozen{
        .key = driver_.key(), .parameter = name, .is_frozen = true};
    REGATTA_ASSIGN_OR_RETURN(held, driver_.Call(frozen));
    if (!held.has_value()) return copy;
  }
  // The ranks keep a float32 master of a weight that was saved in a half.
  absl::StatusOr<Tensor> declared = ConvertSafely(*held, saved.dtype());
  REGATTA_RETURN_IF_ERROR(
      Annotate(declared.status(), DescribeTensor(name, "")));
  return declared;
}

absl::StatusOr<Export> Trainer::PrepareExport(
    const std::string& prefix, absl::Span<const std::string> outputs) const {
  return regatta::PrepareExport(model(), program_contents_, prefix, outputs);
}

absl::Status Trainer::WriteExport(const Export& target) {
  const auto& trained = planned().step.module().trainable;
  return regatta::WriteExport(
      target, [&](const std::string& name) -> absl::StatusOr<Tensor> {
        REGATTA_ASSIGN_OR_RETURN(Tensor weight, Weight(name));
        // A frozen mask may hold infinities.
        if (trained.contains(name)) {
          REGATTA_RETURN_IF_ERROR(
              CheckFinite(weight, DescribeTensor(name, "")));
        }
        return weight;
      });
}

}  // namespace regatta
