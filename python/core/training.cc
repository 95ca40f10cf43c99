#include "python/core/training.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "framework/base/status_macros.h"
#include "framework/io/convert.h"
#include "python/core/arrays.h"
#include "python/core/call.h"
#include "python/core/rank_owner.h"
#include "python/core/requests.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/session/trained_export.h"

namespace regatta::python {
namespace {

// Arrays are copied, so that no later change to them can reach the steps.
Dataset DataOfArrays(const nb::dict& arrays, nb::handle name) {
  Dataset data = DatasetFrom(arrays, /*copies=*/true);
  data.name = FromPython(name);
  return data;
}

Dataset DataOfSamples(const nb::list& samples, nb::handle name,
                      const nb::list& lines) {
  std::vector<std::vector<NamedTensor>> tensors;
  for (const nb::handle sample : samples) {
    tensors.push_back(CopiesOf(nb::cast<nb::dict>(sample)));
  }
  std::vector<int64_t> numbers;
  for (const nb::handle line : lines) {
    numbers.push_back(nb::cast<int64_t>(line));
  }
  return DatasetOfSamples(std::move(tensors), FromPython(name),
                          std::move(numbers));
}

Dataset OpenData(nb::handle path) {
  return Call().Get([file = FromPython(path)] { return OpenDataset(file); });
}

int64_t CountRows(const Dataset& data, nb::handle array) {
  if (data.samples) return data.samples->count;
  const auto found = FindArray(data, FromPython(array));
  RaiseIfError(found.status());
  return (*found)->type.shape[0];
}

int64_t StepsSaved(nb::handle path) {
  const auto folder = Call().Get(
      [file = FromPython(path)] { return CheckpointFolder::Lock(file); });
  return folder->steps().empty() ? 0 : folder->steps().back();
}

// With the keys of a line of the log.
nb::dict RecordOf(const StepReport& step) {
  nb::dict record;
  record["step"] = step.steps;
  record["loss"] = step.loss;
  record["learning_rate"] = step.rate;
  if (step.gradient_norm > 0) record["gradient_norm"] = step.gradient_norm;
  record["seconds"] = step.seconds;
  record["samples"] = step.samples;
  if (step.tokens > 0) record["tokens"] = step.tokens;
  return record;
}

// Ending these ranks would lose what they have learnt, so its calls are
// patient.
class Training : public RankOwner<LoggedTrainer> {
 public:
  Training(nb::handle path, const Dataset& data, bool is_example,
           const Dataset* eval_data, const nb::dict& options, nb::handle worker)
      : RankOwner(
            Call().Get([&, file = FromPython(path), flags = KeywordsOf(options),
                        program = FromPython(worker)] {
              return OpenTrainer(file, {data, is_example, eval_data}, flags,
                                 program);
            })),
        steps_(BorrowTrainer()->steps()) {}

  int64_t steps() const { return steps_; }

  int64_t StepsInEpoch() const {
    const std::shared_ptr<Trainer> trainer = BorrowTrainer();
    return (trainer->rows() + trainer->batch() - 1) / trainer->batch();
  }

  nb::str Notes() const { return ToPython(BorrowTrainer()->notes()); }

  nb::list Frozen() const {
    const std::shared_ptr<Trainer> trainer = BorrowTrainer();
    nb::list frozen;
    for (const std::string& line : trainer->planned().frozen) {
      frozen.append(ToPython(line));
    }
    return frozen;
  }

  // Appends here, where no KeyboardInterrupt can come between a step and its
  // record.
  void Step(const Dataset* batch, nb::handle given_rate, nb::list losses,
            nb::list history) {
    const std::shared_ptr<Trainer> trainer = BorrowTrainer();
    std::optional<double> rate;
    if (!given_rate.is_none()) rate = nb::cast<double>(given_rate);
    Call call(Call::Patience::kUntilAgain);
    call.Run([&]() -> absl::Status {
      REGATTA_ASSIGN_OR_RETURN(last_, batch == nullptr
                                          ? trainer->Step(rate)
                                          : trainer->Step(*batch, rate));
      call.InPython([&] {
        steps_ = last_.steps;
        losses.append(last_.loss);
        history.append(RecordOf(last_));
      });
      return absl::OkStatus();
    });
  }

  void Record(nb::handle eval_loss, nb::handle notes) {
    const std::shared_ptr<LoggedTrainer> run = Borrow();
    run->trainer->set_notes(FromPython(notes));
    if (run->log == nullptr) return;
    if (!eval_loss.is_none()) last_.eval_loss = nb::cast<double>(eval_loss);
    Call(Call::Patience::kUntilAgain).Run([&] { return run->log->Add(last_); });
  }

  void Save(bool only_if_due) {
    const std::shared_ptr<Trainer> trainer = BorrowTrainer();
    Call(Call::Patience::kUntilAgain).Run([&] {
      return only_if_due ? trainer->SaveIfDue() : trainer->Save();
    });
  }

  // Appends, so that Ctrl-C does not lose the result.
  void Evaluate(const Dataset& data, nb::list results) {
    const std::shared_ptr<Trainer> trainer = BorrowTrainer();
    Call call(Call::Patience::kUntilAgain);
    call.Run([&]() -> absl::Status {
      REGATTA_ASSIGN_OR_RETURN(const Evaluation found, trainer->Evaluate(data));
      call.InPython(
          [&] { results.append(nb::make_tuple(found.loss, found.weight)); });
      return absl::OkStatus();
    });
  }

  // The model's, with any factors merged in, or else just what is trained.
  nb::dict Weights(bool is_adapter) {
    const std::shared_ptr<Trainer> trainer = BorrowTrainer();
    std::vector<NamedTensor> weights;
    Call call(Call::Patience::kUntilAgain);
    call.Run([&]() -> absl::Status {
      const auto& trained = trainer->planned().step.module().trainable;
      for (const ModelTensor& parameter :
           is_adapter ? trainer->parameters() : trainer->MergedParameters()) {
        if (call.has_raised()) break;
        if (is_adapter && !trained.contains(parameter.name)) continue;
        REGATTA_ASSIGN_OR_RETURN(Tensor weight,
                                 trainer->Weight(parameter.name));
        weights.push_back({parameter.name, std::move(weight)});
      }
      return absl::OkStatus();
    });
    return ArraysOf(weights);
  }

  nb::object Weight(nb::handle name) {
    return Fetch(name, [](Trainer& trainer, const std::string& key) {
      return trainer.Weight(key);
    });
  }

  nb::object Gradient(nb::handle name) {
    return Fetch(name, [](Trainer& trainer, const std::string& key) {
      return trainer.Gradient(key);
    });
  }

  void WriteExport(nb::handle model, nb::handle path, const nb::list& outputs,
                   bool is_adapter, nb::handle dtype) {
    const std::shared_ptr<Trainer> trainer = BorrowTrainer();
    ExportRequest request{.path = FromPython(path),
                          .is_adapter = is_adapter,
                          .program = model.is_none() ? "" : FromPython(model)};
    for (const nb::handle name : outputs) {
      request.outputs.push_back(FromPython(name));
    }
    const std::string dtype_name = dtype.is_none() ? "" : FromPython(dtype);
    Call(Call::Patience::kUntilAgain).Run([&]() -> absl::Status {
      if (!dtype_name.empty()) {
        REGATTA_ASSIGN_OR_RETURN(request.dtype, ParseDataType(dtype_name));
      }
      REGATTA_ASSIGN_OR_RETURN(const TrainedExport target,
                               TrainedExport::Prepare(*trainer, request));
      return target.Write(*trainer);
    });
  }

 private:
  std::shared_ptr<Trainer> BorrowTrainer() const {
    const std::shared_ptr<LoggedTrainer> run = Borrow();
    return {run, run->trainer.get()};
  }

  // An array, in float32 if NumPy lacks its dtype, or None.
  template <typename Read>
  nb::object Fetch(nb::handle name, Read read) {
    const std::shared_ptr<Trainer> trainer = BorrowTrainer();
    std::vector<NamedTensor> found;
    Call(Call::Patience::kUntilAgain)
        .Run([&, key = FromPython(name)]() -> absl::Status {
          REGATTA_ASSIGN_OR_RETURN(std::optional<Tensor> tensor,
                                   read(*trainer, key));
          if (!tensor.has_value()) return absl::OkStatus();
          if (tensor->dtype() == DataType::kBFloat16) {
            REGATTA_ASSIGN_OR_RETURN(
                tensor, ConvertSafely(*tensor, DataType::kFloat32));
          }
          found.push_back({key, *std::move(tensor)});
          return absl::OkStatus();
        });
    if (found.empty()) return nb::none();
    return ArraysOf(found)[name];
  }

  int64_t steps_;  // It outlasts the trainer.
  StepReport last_;
};

}  // namespace

void BindTraining(nb::module_& module) {
  nb::class_<Dataset>(module, "Data")
      .def_static("of_arrays", DataOfArrays)
      .def_static("of_samples", DataOfSamples)
      .def_static("open", OpenData)
      .def("rows", CountRows);
  module.def("steps_saved", StepsSaved);
  nb::class_<Training>(module, "Training")
      .def(nb::init<nb::handle, const Dataset&, bool, const Dataset*,
                    const nb::dict&, nb::handle>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg())
      .def("steps", &Training::steps)
      .def("steps_in_epoch", &Training::StepsInEpoch)
      .def("notes", &Training::Notes)
      .def("frozen", &Training::Frozen)
      .def("step", &Training::Step, nb::arg().none(), nb::arg().none(),
           nb::arg(), nb::arg())
      .def("record", &Training::Record, nb::arg().none(), nb::arg())
      .def("save", &Training::Save)
      .def("evaluate", &Training::Evaluate)
      .def("is_open", &Training::is_open)
      .def("weights", &Training::Weights)
      .def("weight", &Training::Weight)
      .def("gradient", &Training::Gradient)
      .def("export", &Training::WriteExport, nb::arg().none(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg().none())
      .def("close", &Training::Close);
}

}  // namespace regatta::python
