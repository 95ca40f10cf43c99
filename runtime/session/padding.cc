#include "runtime/session/padding.h"

#include <algorithm>
#include <cstdint>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "auto_parallel/planner/planner.h"
#include "ops/decode/decoder_io.h"
#include "runtime/session/batch_shapes.h"

namespace regatta {

bool HasTokenLoss(const Model& model, std::string_view loss) {
  const absl::StatusOr<ops::DecoderIo> io = ops::FindDecoderIo(model);
  const std::string labels = LabelsOf(model, loss);
  if (!io.ok() || labels.empty() || labels == io->tokens.name) return false;
  const size_t colon = loss.find(':');
  const std::string_view output = absl::StripAsciiWhitespace(
      loss.substr(colon + 1, loss.rfind(',') - colon - 1));
  return absl::StartsWithIgnoreCase(absl::StripAsciiWhitespace(loss),
                                    "cross_entropy") &&
         output == io->logits.name &&
         std::ranges::all_of(model.inputs, [&](const ModelTensor& input) {
           return input.name == io->tokens.name || input.name == labels;
         });
}

// The step that generates can be derived only from a causal model.
bool IsCausal(const Model& model, const PlanOptions& options,
              const StepPlan& planned) {
  // Such as batch norm's statistics, which inference would not show.
  const ir::Module& module = planned.module();
  if (std::ssize(module.function.outputs) > module.num_results) return false;
  const absl::StatusOr<ops::DecoderIo> io = ops::FindDecoderIo(model);
  if (!io.ok()) return false;
  const ir::Function& prologue = planned.batches.prologue;
  const auto tokens =
      std::ranges::find(prologue.inputs, io->tokens.name, &ir::Binding::name);
  if (tokens == prologue.inputs.end()) return false;
  const Shape& shape = prologue.TypeOf(tokens->value).shape;
  absl::StatusOr<Planner> planner =
      Planner::Create(model, {.request = {.mesh = *ProcessMesh::Create({1})},
                              .import = options.import,
                              .cache_positions = shape[1]});
  return planner.ok() &&
         planner->Plan(ops::DecodeShapes(*io, shape[0], 1)).ok();
}

}  // namespace regatta
