// Usage: compare_kernels MODEL INPUTS.npz run|train
//
// Prints how the kernels that the cost model prices differ from those that this
// processor runs and that a GPU would. Training fits the first output to zeros.

#include <cstdio>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/io/dataset.h"
#include "ops/autodiff/import_loss.h"
#include "ops/passes/recognize.h"
#include "ops/passes/simplify.h"
#include "runtime/session/inputs.h"
#include "tests/cost/kernel_lists.h"

namespace regatta {
namespace {

absl::StatusOr<std::string> Main(char** arguments) {
  REGATTA_ASSIGN_OR_RETURN(const Model model, LoadModel(arguments[0]));
  REGATTA_ASSIGN_OR_RETURN(const Dataset data, OpenDataset(arguments[1]));
  REGATTA_ASSIGN_OR_RETURN(const auto inputs, MatchInputs(model, data));
  const ops::InputShapes shapes = ShapesOf(model, inputs);
  ir::Module module;
  if (std::string_view(arguments[2]) == "train") {
    REGATTA_ASSIGN_OR_RETURN(
        ops::ImportedLoss loss,
        ops::ImportLoss(
            model, shapes,
            {.loss = absl::StrCat("mse:", model.outputs[0].name, ",zeros"),
             .modes = ops::LayerModes::kTrain,
             .stop_gradient = {"none"}}));
    module = std::move(loss.module);
  } else {
    REGATTA_ASSIGN_OR_RETURN(ops::Segment first,
                             ops::ImportFirstSegment(model, shapes));
    module = std::move(first.module);
  }
  REGATTA_RETURN_IF_ERROR(ops::Simplify(module.function));
  REGATTA_RETURN_IF_ERROR(ops::Recognize(module));
  REGATTA_ASSIGN_OR_RETURN(
      const StepPlan plan,
      PropagateStep(std::move(module), {.mesh = *ProcessMesh::Create({1})}));
  REGATTA_ASSIGN_OR_RETURN(const WeightLoader weights, LoaderOf(model));
  return CompareKernels(plan, weights, inputs);
}

}  // namespace
}  // namespace regatta

int main(int argc, char** argv) {
  const absl::StatusOr<std::string> differences =
      argc == 4 ? regatta::Main(argv + 1)
                : absl::InvalidArgumentError(
                      "usage: compare_kernels MODEL INPUTS run|train");
  const std::string text =
      differences.value_or(differences.status().ToString());
  std::fputs(text.c_str(), stderr);
  return text.empty() ? 0 : 1;
}
