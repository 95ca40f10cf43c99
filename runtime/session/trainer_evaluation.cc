// How a Trainer evaluates.

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "runtime/session/bad_rows.h"
#include "runtime/session/trainer.h"

namespace regatta {

// All that can be wrong with it is found now, and not after hours of training.
absl::Status Trainer::PrepareEvaluation() {
  const EvalOptions& eval = options_.eval;
  std::optional<Model> eval_model;
  if (!eval.model.empty()) {
    REGATTA_ASSIGN_OR_RETURN(eval_model, OpenEvalModel(model(), eval.model));
  }
  compiled_ =
      std::make_unique<TrainingSteps>(driver_, planned_, std::move(eval_model));
  if (!eval.data) return absl::OkStatus();
  REGATTA_ASSIGN_OR_RETURN(eval_reader_,
                           OpenReader(*eval.data, /*may_count_nothing=*/false));
  REGATTA_ASSIGN_OR_RETURN(
      const Batch first,
      eval_reader_->Read(RowsToEvaluate(model(), *eval_reader_, 0, batch())));
  return Annotate(compiled_->PlanEvaluation(first).status(), eval.data->name);
}

absl::StatusOr<Evaluation> Trainer::EvaluateWith(const BatchReader& reader) {
  REGATTA_RETURN_IF_ERROR(LoadRanks());
  batches_.Wait();
  // Random ops that eval mode keeps draw the same numbers in each evaluation.
  int64_t number = 0;
  const auto loss_of = [&](const Batch& rows) -> absl::StatusOr<double> {
    REGATTA_ASSIGN_OR_RETURN(const TrainingSteps::Step* step,
                             compiled_->Find(rows, /*evaluates=*/true));
    absl::StatusOr<double> loss = compiled_->Evaluate(*step, rows, number++);
    if (!absl::IsOutOfRange(loss.status())) return loss;
    const std::string row = DescribeFailingRow(rows, [&](const Batch& other) {
      return absl::IsOutOfRange(compiled_->Evaluate(*step, other, 0).status());
    });
    const absl::Status error =
        absl::InvalidArgumentError(loss.status().message());
    return row.empty() ? error : Annotate(error, row);
  };
  return EvaluateRows(model(), options_.plan.loss.loss, reader, batch(),
                      loss_of);
}

absl::StatusOr<Evaluation> Trainer::Evaluate() {
  if (eval_reader_ == nullptr) {
    return absl::FailedPreconditionError("this run has no data to evaluate on");
  }
  return EvaluateWith(*eval_reader_);
}

absl::StatusOr<Evaluation> Trainer::Evaluate(const Dataset& data) {
  REGATTA_ASSIGN_OR_RETURN(const std::unique_ptr<BatchReader> reader,
                           OpenReader(data, /*may_count_nothing=*/true));
  return EvaluateWith(*reader);
}

absl::Status Trainer::EvaluateIfDue(StepReport& report, bool is_last) {
  const int64_t every = options_.eval.every;
  const bool is_due = is_last || (every > 0 && steps() % every == 0);
  if (eval_reader_ == nullptr || !is_due) return absl::OkStatus();
  const absl::StatusOr<Evaluation> evaluation = Evaluate();
  if (!evaluation.ok()) {
    return SaveAndFail(Annotate(
        evaluation.status(), absl::StrCat("evaluation after step ", steps())));
  }
  report.eval_loss = evaluation->loss;
  return absl::OkStatus();
}

}  // namespace regatta
