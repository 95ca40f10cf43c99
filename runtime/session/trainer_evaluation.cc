// How a Trainer evaluates.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/base/stop.h"
#include "runtime/session/bad_rows.h"
#include "runtime/session/batch_shapes.h"
#include "runtime/session/trainer.h"

namespace regatta {
namespace {

// Under a memory limit, samples that are larger than the training's go fewer at
// a time.
absl::StatusOr<int64_t> EvalBatch(const Model& model, const BatchReader& reader,
                                  const PlannedInputs& planned,
                                  const PlanOptions& options) {
  const int64_t batch = planned.inputs[0].type.shape[0];
  if (!options.StatesLimit() || SavedBatch(model) != 0) return batch;
  REGATTA_ASSIGN_OR_RETURN(const ops::InputShapes largest,
                           reader.LargestShapes(1));
  int64_t rows = batch;
  for (const ModelTensor& input : planned.inputs) {
    const auto sample = largest.find(input.name);
    if (sample == largest.end()) continue;
    rows =
        std::min(rows, input.type.num_elements() /
                           std::max<int64_t>(NumElements(sample->second), 1));
  }
  return std::max<int64_t>(rows, 1);
}

// Any size may be the one that exceeds a memory limit.
absl::Status PlanEachSize(const Model& model, const BatchReader& reader,
                          int64_t batch, const TrainingSteps& steps) {
  std::set<std::vector<Shape>> planned;
  for (int64_t first = 0; first < reader.rows();) {
    if (StopRequested()) return absl::CancelledError("interrupted");
    const std::vector<int64_t> rows =
        RowsToEvaluate(model, reader, first, batch);
    REGATTA_ASSIGN_OR_RETURN(const Batch read, reader.Read(rows));
    std::vector<Shape> shapes;
    for (const NamedTensor& array : read.arrays) {
      shapes.push_back(array.tensor.shape());
    }
    if (planned.insert(std::move(shapes)).second) {
      REGATTA_RETURN_IF_ERROR(steps.PlanEvaluation(read).status());
    }
    first = std::ranges::max(rows) + 1;
  }
  return absl::OkStatus();
}

}  // namespace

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
  if (options_.plan.StatesLimit()) {
    REGATTA_ASSIGN_OR_RETURN(
        const int64_t rows,
        EvalBatch(model(), *eval_reader_, inputs_, options_.plan));
    return Annotate(PlanEachSize(model(), *eval_reader_, rows, *compiled_),
                    eval.data->name);
  }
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
  REGATTA_ASSIGN_OR_RETURN(const int64_t rows,
                           EvalBatch(model(), reader, inputs_, options_.plan));
  return EvaluateRows(model(), options_.plan.loss.loss, reader, rows, loss_of);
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
