// How a Trainer explains a step that failed.

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "runtime/checkpoint/writer.h"
#include "runtime/session/bad_rows.h"
#include "runtime/session/trainer.h"
#include "runtime/step/rank_step.h"

namespace regatta {

absl::Status Trainer::SaveAndFail(const absl::Status& error) {
  const absl::Status saved = Save();
  if (saved.ok()) return error;
  return absl::Status(error.code(),
                      absl::StrCat(error.message(), "; ", saved.message()));
}

absl::Status Trainer::StopAtFailure(const absl::Status& error,
                                    const Batch& batch) {
  if (!broken_.ok()) return error;
  if (!absl::IsOutOfRange(error)) return SaveAndFail(error);
  // Saving comes first, in case the ranks do not survive the search.
  const absl::Status stop =
      SaveAndFail(absl::InvalidArgumentError(error.message()));
  const std::string row = DescribeFailingRow(batch, [&](const Batch& other) {
    return broken_.ok() && absl::IsOutOfRange(Run(other).status());
  });
  return row.empty() || !broken_.ok() ? stop : Annotate(stop, row);
}

// A bad row may otherwise come only after hours.
absl::Status Trainer::TrySuspectRows() {
  for (const int64_t row : batches_.reader().SuspectRows()) {
    REGATTA_ASSIGN_OR_RETURN(
        const Batch copies,
        batches_.reader().Read(std::vector<int64_t>(batch(), row)));
    const absl::Status tried = Run(copies).status();
    if (!tried.ok()) return StopAtFailure(tried, copies);
  }
  if (eval_reader_ == nullptr || eval_reader_->SuspectRows().empty()) {
    return absl::OkStatus();
  }
  return Evaluate().status();
}

absl::StatusOr<std::string> Trainer::DescribeNotFinite() {
  const StepResult& result = *last_;
  if (!std::isfinite(result.loss)) {
    return absl::StrCat("the loss is not finite (", result.loss, ")");
  }
  for (const char* slot : {kGradientSlot, kNextValueSlot}) {
    for (const ModelTensor& weight : parameters_) {
      REGATTA_ASSIGN_OR_RETURN(
          const std::optional<Tensor> tensor,
          driver_.Call(FetchCall{driver_.key(), weight.name, slot}));
      if (!tensor) continue;
      const absl::Status finite =
          CheckFinite(*tensor, DescribeTensor(weight.name, slot));
      if (!finite.ok()) return std::string(finite.message());
    }
  }
  return "the gradients' norm is not finite";
}

absl::Status Trainer::StopAtNotFinite(const Batch& batch) {
  REGATTA_ASSIGN_OR_RETURN(std::string message, DescribeNotFinite());
  const std::string rows = DescribeRowsNotFinite(batch);
  if (!rows.empty()) {
    absl::StrAppend(&message, "; the data is not finite in ", rows);
  }
  // Weights that now fail on the batch before are no place to resume from.
  if (previous_ || (steps() > 0 && !options_.data_is_example)) {
    const absl::StatusOr<Batch> before =
        previous_ ? *previous_
                  : batches_.After(
                        std::max<int64_t>(0, run_.rows - batches_.batch()));
    const absl::StatusOr<TrainCall::Response> again =
        before.ok() ? Run(*before) : before.status();
    if (again.ok() && !again->result.applied) {
      return absl::AbortedError(
          message + "; the weights have diverged, so lower the learning rate");
    }
  }
  if (rows.empty()) message += "; check the data, or lower the learning rate";
  return SaveAndFail(absl::AbortedError(message));
}

}  // namespace regatta
