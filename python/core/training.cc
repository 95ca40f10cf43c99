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
#include "runtime/session/trained_export.h"

namespace regatta::python {
namespace {

// `data` is a path, or arrays. Those are copied, so that no later change to
// them can reach the steps.
std::unique_ptr<Trainer> StartTraining(nb::handle path, nb::handle data,
                                       const nb::dict& options,
                                       nb::handle worker) {
  const bool has_arrays = nb::isinstance<nb::dict>(data);
  const std::string data_path = has_arrays ? "" : FromPython(data);
  const Dataset arrays = DatasetFrom(
      has_arrays ? nb::borrow<nb::dict>(data) : nb::dict(), /*copies=*/true);
  return Call().Get(
      [&, file = FromPython(path), flags = KeywordsOf(options),
       program =
           FromPython(worker)]() -> absl::StatusOr<std::unique_ptr<Trainer>> {
        REGATTA_ASSIGN_OR_RETURN(const Dataset dataset,
                                 has_arrays ? arrays : OpenDataset(data_path));
        return OpenTrainer(file, dataset, flags, program);
      });
}

// Ending these ranks would lose what they have learnt, so its calls are
// patient.
class Training : public RankOwner<Trainer> {
 public:
  Training(nb::handle path, nb::handle data, const nb::dict& options,
           nb::handle worker)
      : RankOwner(StartTraining(path, data, options, worker)),
        steps_(Borrow()->steps()) {}

  int64_t steps() const { return steps_; }

  nb::list Frozen() const {
    const std::shared_ptr<Trainer> trainer = Borrow();
    nb::list frozen;
    for (const std::string& line : trainer->planned().frozen) {
      frozen.append(ToPython(line));
    }
    return frozen;
  }

  // Appends here, where no KeyboardInterrupt can come between a step and its
  // loss.
  void Train(int64_t until, nb::list losses, nb::handle on_step) {
    const std::shared_ptr<Trainer> trainer = Borrow();
    Call call(Call::Patience::kUntilAgain);
    const auto after_step = [&](const StepReport& step) {
      bool goes_on = false;
      call.InPython([&] {
        steps_ = step.steps;
        losses.append(step.loss);
        if (call.has_raised()) return;
        if (!on_step.is_none()) on_step(step.steps, step.loss);
        goes_on = is_open();
      });
      return goes_on;
    };
    call.Run([&] { return trainer->Train(until, after_step); });
  }

  // The model's, with any factors merged in, or else just what is trained.
  nb::dict Weights(bool is_adapter) {
    const std::shared_ptr<Trainer> trainer = Borrow();
    std::vector<NamedTensor> weights;
    Call call(Call::Patience::kUntilAgain);
    call.Run([&]() -> absl::Status {
      const auto& trained = trainer->planned().step.module().trainable;
      for (const ModelTensor& parameter :
           is_adapter ? trainer->parameters() : trainer->model().parameters) {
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
    const std::shared_ptr<Trainer> trainer = Borrow();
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
  // An array, in float32 if NumPy lacks its dtype, or None.
  template <typename Read>
  nb::object Fetch(nb::handle name, Read read) {
    const std::shared_ptr<Trainer> trainer = Borrow();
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
};

}  // namespace

void BindTraining(nb::module_& module) {
  nb::class_<Training>(module, "Training")
      .def(nb::init<nb::handle, nb::handle, const nb::dict&, nb::handle>())
      .def("steps", &Training::steps)
      .def("frozen", &Training::Frozen)
      .def("train", &Training::Train, nb::arg(), nb::arg(), nb::arg().none())
      .def("weights", &Training::Weights)
      .def("weight", &Training::Weight)
      .def("gradient", &Training::Gradient)
      .def("export", &Training::WriteExport, nb::arg().none(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg().none())
      .def("close", &Training::Close);
}

}  // namespace regatta::python
