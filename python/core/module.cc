// The extension module `regatta._core`. _core.pyi has its signatures, and the
// rest of the package makes it convenient.

#include <unistd.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "cli/command_line.h"
#include "framework/base/status_macros.h"
#include "framework/io/convert.h"
#include "nanobind/nanobind.h"
#include "ops/import/import.h"
#include "python/core/arrays.h"
#include "python/core/call.h"
#include "python/core/requests.h"

namespace regatta::python {
namespace {

Keywords KeywordsOf(const nb::dict& texts) {
  Keywords keywords;
  for (const auto& [name, text] : texts) {
    keywords.push_back({FromPython(name), FromPython(name), FromPython(text)});
  }
  return keywords;
}

nb::list Describe(const std::vector<ModelTensor>& tensors) {
  nb::list described;
  for (const ModelTensor& tensor : tensors) {
    nb::list shape;
    for (const int64_t size : tensor.type.shape) shape.append(size);
    described.append(nb::make_tuple(ToPython(tensor.name),
                                    ToPython(DataTypeName(tensor.type.dtype)),
                                    nb::tuple(shape)));
  }
  return described;
}

nb::tuple Inspect(nb::handle path) {
  const Model model =
      Call().Get([file = FromPython(path)] { return InspectModel(file); });
  nb::list unsupported;
  for (const auto& [type, count] : ops::UnsupportedOps(model)) {
    unsupported.append(ToPython(type));
  }
  return nb::make_tuple(Describe(model.inputs), Describe(model.outputs),
                        Describe(model.parameters), unsupported);
}

nb::dict ParseMesh(nb::handle text) {
  const absl::StatusOr<ProcessMesh> mesh = ProcessMesh::Parse(FromPython(text));
  RaiseIfError(mesh.status());
  nb::dict sizes;
  for (int axis = 0; axis < mesh->ndim(); ++axis) {
    sizes[ToPython(mesh->dim_names()[axis])] = mesh->shape()[axis];
  }
  return sizes;
}

nb::tuple PlanFor(nb::handle path, const nb::dict& options) {
  const PlanTexts texts =
      Call().Get([file = FromPython(path), flags = KeywordsOf(options)] {
        return MakePlan(file, flags);
      });
  const auto bytes = [](const std::string& text) {
    return nb::bytes(text.data(), text.size());
  };
  return nb::make_tuple(bytes(texts.file), bytes(texts.summary),
                        bytes(texts.report), bytes(texts.page));
}

// Owns what owns ranks. A call that is under way keeps them until it returns.
template <typename T>
class RankOwner {
 public:
  explicit RankOwner(std::unique_ptr<T> owned) : owned_(std::move(owned)) {}
  ~RankOwner() { Close(); }

  bool is_open() const { return owned_ != nullptr && getpid() == creator_; }

  void Close() {
    std::shared_ptr<T> last = std::move(owned_);
    if (getpid() != creator_) {
      // A forked child must not end its parent's ranks.
      const absl::NoDestructor<std::shared_ptr<T>> leaked(std::move(last));
      return;
    }
    const nb::gil_scoped_release without_gil;
    last.reset();
  }

 protected:
  std::shared_ptr<T> Borrow() const {
    if (!is_open()) {
      RaiseIfError(absl::FailedPreconditionError(
          getpid() == creator_ ? "these ranks have been closed"
                               : "these ranks belong to another process"));
    }
    return owned_;
  }

 private:
  std::shared_ptr<T> owned_;
  const pid_t creator_ = getpid();
};

class Ranks : public RankOwner<Inference> {
 public:
  Ranks(nb::handle path, const nb::dict& options, nb::handle worker)
      : RankOwner(
            Call().Get([file = FromPython(path), flags = KeywordsOf(options),
                        program = FromPython(worker)] {
              return OpenInference(file, flags, program);
            })) {}

  nb::dict Run(const nb::dict& arrays, bool check) {
    const std::shared_ptr<Inference> inference = Borrow();
    const Dataset inputs = DatasetFrom(arrays, /*copies=*/false);
    return ArraysOf(Call().Get([&] { return inference->Run(inputs, check); }));
  }
};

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

  nb::dict Weights() {
    const std::shared_ptr<Trainer> trainer = Borrow();
    std::vector<NamedTensor> weights;
    Call call(Call::Patience::kUntilAgain);
    call.Run([&]() -> absl::Status {
      for (const ModelTensor& parameter : trainer->model().parameters) {
        if (call.has_raised()) break;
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

  void WriteExport(nb::handle model, nb::handle prefix,
                   const nb::list& outputs) {
    const std::shared_ptr<Trainer> trainer = Borrow();
    std::vector<std::string> names;
    for (const nb::handle name : outputs) names.push_back(FromPython(name));
    Call(Call::Patience::kUntilAgain)
        .Run([&, program = model.is_none() ? "" : FromPython(model),
              path = FromPython(prefix)] {
          return ExportTrained(*trainer, program, path, names);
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

NB_MODULE(_core, module) {
  // Python need not free every object before it exits.
  nb::set_leak_warnings(false);
  module.attr("version") = ToPython(cli::kVersion);
  module.def("inspect", Inspect);
  module.def("parse_mesh", ParseMesh);
  module.def("plan", PlanFor);
  nb::class_<Ranks>(module, "Ranks")
      .def(nb::init<nb::handle, const nb::dict&, nb::handle>())
      .def("run", &Ranks::Run)
      .def("is_open", &Ranks::is_open)
      .def("close", &Ranks::Close);
  nb::class_<Training>(module, "Training")
      .def(nb::init<nb::handle, nb::handle, const nb::dict&, nb::handle>())
      .def("steps", &Training::steps)
      .def("frozen", &Training::Frozen)
      .def("train", &Training::Train, nb::arg(), nb::arg(), nb::arg().none())
      .def("weights", &Training::Weights)
      .def("weight", &Training::Weight)
      .def("gradient", &Training::Gradient)
      .def("export", &Training::WriteExport, nb::arg().none(), nb::arg(),
           nb::arg())
      .def("close", &Training::Close);
}

}  // namespace regatta::python
