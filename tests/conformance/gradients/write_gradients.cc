// write_gradients MODEL INPUTS.npz RESULTS.npz LOSS BATCH_NORM [TRAINABLE...]
//
// Runs one training step's two passes in the interpreter. The results are
// "loss", "gradient:WEIGHT" and "next:STATISTIC".

#include <cstdio>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "framework/base/status_macros.h"
#include "framework/io/model.h"
#include "framework/io/npz.h"
#include "ops/autodiff/differentiate.h"
#include "ops/autodiff/import_loss.h"
#include "ops/passes/evaluate.h"

namespace regatta::ops {
namespace {

std::vector<Tensor> Bound(const std::vector<ir::Binding>& bindings,
                          std::map<std::string, Tensor>& tensors) {
  std::vector<Tensor> bound;
  bound.reserve(bindings.size());
  for (const ir::Binding& binding : bindings) {
    bound.push_back(tensors[binding.name]);
  }
  return bound;
}

absl::Status Run(const std::vector<std::string>& words) {
  if (words.size() < 5) return absl::InvalidArgumentError("too few arguments");
  REGATTA_ASSIGN_OR_RETURN(const Model model, LoadModel(words[0]));
  REGATTA_ASSIGN_OR_RETURN(const auto inputs, ReadNpz(words[1]));
  REGATTA_ASSIGN_OR_RETURN(const auto weights, MapWeights(model));
  std::map<std::string, Tensor> tensors;
  InputShapes shapes;
  for (const auto& [name, tensor] : inputs) {
    tensors[name] = tensor;
    shapes[name] = tensor.shape();
  }
  for (const auto& [name, tensor] : weights) tensors[name] = tensor.Clone();

  LossOptions options{.loss = words[3],
                      .trainable = {words.begin() + 5, words.end()}};
  if (words[4] == "train") options.batch_norm = BatchNormMode::kTrain;
  if (words[4] == "frozen") options.batch_norm = BatchNormMode::kFrozen;
  REGATTA_ASSIGN_OR_RETURN(const ImportedLoss loss,
                           ImportLoss(model, shapes, options));
  REGATTA_ASSIGN_OR_RETURN(const GradientGraph module,
                           Differentiate(loss.module));
  const ir::Function& function = module.function;
  REGATTA_ASSIGN_OR_RETURN(
      const std::vector<Tensor> values,
      EvaluateAllValues(function, Bound(function.inputs, tensors),
                        Bound(function.parameters, tensors)));

  std::vector<NamedTensor> results;
  for (const auto& [name, value] : function.outputs) {
    results.push_back(
        {results.empty() ? "loss" : "next:" + name, values[value]});
  }
  for (const auto& [name, value] : function.parameters) {
    if (!loss.module.trainable.contains(name)) continue;
    results.push_back({"gradient:" + name, values[module.gradients[value]]});
  }
  return WriteNpz(words[2], results);
}

}  // namespace
}  // namespace regatta::ops

int main(int argc, char** argv) {
  const absl::Status status = regatta::ops::Run({argv + 1, argv + argc});
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
