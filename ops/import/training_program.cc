#include "ops/import/training_program.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/block_desc.h"
#include "framework/op_desc.h"
#include "ops/import/data_flow.h"
#include "ops/import/gradient_marks.h"
#include "ops/import/program_edits.h"
#include "ops/import/statistics.h"

namespace regatta::ops::lowering {
namespace {

using Set = DataFlow::Set;
using Step = DataFlow::Step;

bool IsBatchNorm(const OpDesc& op) {
  return PlainType(op).ends_with("batch_norm");
}

bool IsRandomLayer(const OpDesc& op) {
  const std::string_view type = PlainType(op);
  if (type == "rnn" && op.Attr<int64_t>("num_layers").value_or(1) == 1) {
    return false;
  }
  // Fused attention.
  if (op.HasAttr("is_test") &&
      (op.HasAttr("dropout") || op.HasAttr("dropout_p"))) {
    return op.Attr<double>("dropout").value_or(0) != 0 ||
           op.Attr<double>("dropout_p").value_or(0) != 0;
  }
  return (type == "dropout" || type == "rnn" || type == "rrelu") &&
         op.Attr<double>("dropout_prob").value_or(1) != 0;
}

// Saving sets `is_test` everywhere.
void SetTrainingMode(OpDesc& op) {
  if (op.HasAttr("is_test") && !PlainType(op).ends_with("quantize_linear")) {
    op.SetAttr("is_test", false);
  }
}

void SetEvalMode(OpDesc& op) {
  op.SetAttr("is_test", true);
  if (IsBatchNorm(op)) op.SetAttr("use_global_stats", true);
}

// Returns whether any layer's mode is still open to doubt.
bool SetModes(const TrainingImport& training, ProgramDesc& program) {
  bool has_layers = false;
  for (int32_t index = 0; index < program.num_blocks(); ++index) {
    BlockDesc& block = *program.mutable_block(index);
    for (size_t i = 0; i < block.ops().size(); ++i) {
      OpDesc& op = *block.mutable_op(i);
      if (training.is_in_eval_mode) {
        if (op.HasAttr("is_test") || IsBatchNorm(op)) SetEvalMode(op);
        continue;
      }
      if (!training.is_exact) SetTrainingMode(op);
      if (IsBatchNorm(op) && training.batch_statistics) {
        op.SetAttr("is_test", false);
        op.SetAttr("use_global_stats", !*training.batch_statistics);
      }
      has_layers |= IsRandomLayer(op) || UpdatesStatistics(op);
    }
  }
  return has_layers && !training.is_exact &&
         training.trains_frozen_layers != true;
}

// Where the gradient of the loss goes.
struct Gradient {
  Gradient(const DataFlow& flow, const TrainingImport& training)
      : loss(flow.SetOf({training.output.var})),
        reached(flow.Backward(loss, DataFlow::PassesGradient)),
        varies(flow.Forward(flow.SetOf(training.trained),
                            DataFlow::PassesGradient)),
        could_vary(flow.Forward(flow.SetOf(training.trainable),
                                DataFlow::PassesGradient)),
        before_layers(flow.Backward(flow.InputsOfLayers(varies, reached))) {}

  Set loss;
  Set reached;        // From the loss.
  Set varies;         // With a trained weight.
  Set could_vary;     // With a weight that only a flag may have frozen.
  Set before_layers;  // What a layer with a trained weight depends on.
};

// The layers that have two modes, in parts of the model that no gradient passes
// through. Such a part is as likely to have been in eval mode as not.
std::vector<const Step*> FrozenLayers(const Model& model,
                                      const TrainingImport& training,
                                      const std::set<std::string>& stops,
                                      const DataFlow& flow,
                                      const Gradient& gradient) {
  std::set<std::string> all;
  for (const ModelTensor& weight : model.parameters) all.insert(weight.var);
  const Set used = flow.Backward(gradient.loss);
  const Set from_weights = flow.Forward(flow.SetOf(all));
  const Set after_stop = flow.Forward(flow.SetOf(stops));
  const auto has_no_weight = [&](const Step& step) {
    return step.passes_gradient && !flow.ReadsWeight(step, from_weights);
  };
  const Set feeds_layer =
      flow.Backward(flow.InputsOfLayers(gradient.could_vary, gradient.reached),
                    has_no_weight);
  const Set feeds_loss = flow.Backward(gradient.loss, has_no_weight);

  std::vector<const Step*> layers;
  for (const Step& step : flow.steps()) {
    const OpDesc& op = *step.op;
    const DataFlow::Var result = step.output;
    const bool is_random = IsRandomLayer(op);
    if (!(is_random || UpdatesStatistics(op)) || !used[result] ||
        step.inputs.empty() || (IsBatchNorm(op) && training.batch_statistics)) {
      continue;
    }
    // Flags that freeze the first layers of a model leave it in training mode.
    const bool is_passed_through =
        gradient.reached[result] &&
        (gradient.varies[result] ||
         (gradient.could_vary[result] && gradient.before_layers[result]));
    // Dropout on the input of a trained layer belongs to that layer, and any
    // layer on the data itself belongs to what reads it.
    const bool is_on_data =
        absl::c_none_of(step.inputs, [&](DataFlow::Var input) {
          return flow.from_data()[input] && from_weights[input];
        });
    const bool is_on_input =
        !after_stop[result] && PlainType(op) != "rnn" &&
        (is_on_data ? feeds_layer[result] || feeds_loss[result]
                    : feeds_layer[result] && !IsBatchNorm(op));
    if (!is_passed_through && !is_on_input) layers.push_back(&step);
  }
  return layers;
}

// These only gather their operands, where a loss would compare them.
constexpr std::string_view kGatheringOps[] = {
    "add",       "elementwise_add", "divide",    "elementwise_div",
    "sum",       "concat",          "stack",     "builtin.combine",
    "where",     "select_input",    "set_value", "set_value_with_tensor",
    "index_add", "index_put",       "scatter",   "scatter_nd_add"};

// Without marks, a teacher shows only as a branch with layers of its own that
// the loss compares with another.
absl::Status RefuseTwoBranches(const DataFlow& flow, const Gradient& gradient) {
  const Set before_head =
      flow.Backward(flow.InputsOfLayers(gradient.could_vary, gradient.reached));
  // For each var, the last step before it that applies a trained weight.
  std::vector<const Step*> last_layer(gradient.varies.size());
  for (const Step& step : flow.steps()) {
    if (!step.passes_gradient) continue;
    std::vector<DataFlow::Var> branches;
    const Step* last = nullptr;
    for (const DataFlow::Var input : step.inputs) {
      if (last_layer[input] == nullptr || last_layer[input] == last) continue;
      branches.push_back(input);
      last = std::max(last, last_layer[input]);
    }
    if (flow.from_data()[step.output] &&
        flow.ReadsWeight(step, gradient.varies)) {
      last = &step;
    } else if (branches.size() > 1 && gradient.reached[step.output] &&
               !before_head[step.output] &&
               !absl::c_linear_search(kGatheringOps, PlainType(*step.op))) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the file has lost its no_grad and stop_gradient marks, and ",
          PlainType(*step.op), " '", flow.name(step.output),
          "' joins two trained branches, '", flow.name(branches[0]), "' and '",
          flow.name(branches[1]),
          "', of which one may be a target; name the values that pass no "
          "gradient with --stop-gradient=GLOBS, or pass --stop-gradient=none"));
    }
    last_layer[step.output] = last;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ProgramDesc> ProgramToTrain(const Model& model,
                                           const TrainingImport& training) {
  const Marks marks = MarksOf(model.program);
  const bool is_settled = training.is_exact || training.stops.has_value();
  const bool lacks_marks = marks != Marks::kPresent && !is_settled;
  if (lacks_marks && marks == Marks::kEverywhere && !training.names_trained &&
      !training.trained.empty()) {
    return absl::InvalidArgumentError(
        "the file stops every gradient, as one saved inside no_grad() does, so "
        "it does not say where the model's own stop; save it outside "
        "no_grad(), or name the values that pass no gradient with "
        "--stop-gradient=GLOBS, or pass --stop-gradient=none");
  }
  ProgramDesc program = model.program;
  const bool doubts_modes = SetModes(training, program);
  const std::set<std::string> stops = SpellOutStops(
      {.honours_marks = training.is_exact || marks == Marks::kPresent,
       .is_wary = !is_settled,
       .more_stops = training.stops.value_or(std::set<std::string>())},
      program);
  if (!doubts_modes && !lacks_marks) return program;

  const DataFlow flow(model, program, stops);
  const Gradient gradient(flow, training);
  if (lacks_marks) REGATTA_RETURN_IF_ERROR(RefuseTwoBranches(flow, gradient));
  if (!doubts_modes || training.trained.empty()) return program;
  for (const Step* layer :
       FrozenLayers(model, training, stops, flow, gradient)) {
    if (!training.trains_frozen_layers) {
      return absl::InvalidArgumentError(absl::StrCat(
          PlainType(*layer->op), " '", flow.name(layer->output),
          "' is in a part of the model that no gradient passes through, and "
          "the file does not say whether that part was in eval mode; pass "
          "--modes=eval-frozen if it was, or --modes=train if not"));
    }
    SetEvalMode(
        *program.mutable_block(layer->block)->mutable_op(layer->position));
  }
  return program;
}

}  // namespace regatta::ops::lowering
