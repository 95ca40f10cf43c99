#include "auto_parallel/train/microbatch.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/propagate/propagate.h"
#include "auto_parallel/train/hoist.h"
#include "auto_parallel/train/row_splitter.h"
#include "framework/base/status_macros.h"
#include "ops/autodiff/differentiate.h"
#include "ops/passes/simplify.h"

namespace regatta {
namespace {

using Kind = MicrobatchValue::Kind;

Microbatches WholeBatch(ops::LossGraph graph) {
  Microbatches batches{.graph = std::move(graph)};
  ir::Function& prologue = batches.prologue;
  for (const ir::Binding& input : batches.graph.function.inputs) {
    batches.inputs.push_back({static_cast<int>(prologue.inputs.size())});
    prologue.inputs.push_back(
        {input.name,
         prologue.AddValue(batches.graph.function.TypeOf(input.value))});
  }
  prologue.outputs = prologue.inputs;
  return batches;
}

// Microbatches are planned as if they were the devices along one more axis.
absl::StatusOr<Plan> PlanRows(const ir::Function& function, int64_t count) {
  int64_t rows = 0;
  for (const ir::Binding& input : function.inputs) {
    const Shape& shape = function.TypeOf(input.value).shape;
    if (rows == 0 && !shape.empty()) rows = shape[0];
  }
  if (count < 1 || rows == 0 || rows % count != 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a batch of ", rows, " does not divide into ", count, " microbatches"));
  }
  REGATTA_ASSIGN_OR_RETURN(const ProcessMesh mesh,
                           ProcessMesh::Create({count}));
  std::vector<PinnedValue> pins;
  for (const auto* sources : {&function.inputs, &function.parameters}) {
    for (const ir::Binding& source : *sources) {
      const Shape& shape = function.TypeOf(source.value).shape;
      std::vector<DimLayout> dims = Layout::Replicated(shape).dims();
      if (sources == &function.inputs && !shape.empty() && shape[0] == rows) {
        dims[0][0].axes = {AxisPart::Whole(mesh, 0)};
      }
      pins.push_back({source.value, Layout(std::move(dims))});
    }
  }
  return Propagate(function, mesh, pins);
}

std::vector<bool> FindDifferentiable(const ops::LossGraph& graph) {
  const ir::Function& function = graph.function;
  std::vector<bool> varies(function.values.size());
  for (const ir::Binding& parameter : function.parameters) {
    varies[parameter.value] = graph.trainable.contains(parameter.name);
  }
  for (const ir::Op& op : function.ops) {
    const bool passes = op.type != ops::kStopGradientOp &&
                        std::ranges::any_of(op.inputs, [&](ir::ValueId input) {
                          return varies[input];
                        });
    for (const ir::ValueId output : op.outputs) {
      varies[output] = passes && IsFloat(function.TypeOf(output).dtype);
    }
  }
  return varies;
}

// Makes the awaited values the microbatch's outputs, with the one that has a
// gradient as its loss.
absl::Status AddEpilogue(const ops::LossGraph& whole, SplitRows& split) {
  const std::vector<bool> varies = FindDifferentiable(whole);
  std::vector<ir::ValueId>& awaited = split.awaited;
  const auto rest = std::ranges::stable_partition(
      awaited, [&](ir::ValueId value) { return varies[value]; });
  if (awaited.size() - rest.size() != 1 ||
      whole.function.TypeOf(awaited[0]).num_elements() != 1 ||
      split.values[awaited[0]].reduction != Reduction::kSum) {
    return CannotSplit(*split.first_later_op,
                       "its gradient needs several sums over the whole batch");
  }

  ir::Function& local = split.batches.graph.function;
  ops::LossGraph tail{whole.function, {"0"}};
  tail.function.outputs.resize(1);
  tail.function.parameters.clear();
  LossEpilogue epilogue;
  for (const ir::ValueId value : awaited) {
    tail.function.parameters.push_back(
        {absl::StrCat(epilogue.reductions.size()), value});
    epilogue.reductions.push_back(split.values[value].reduction);
    if (value != awaited[0]) {
      local.outputs.push_back({"", split.values[value].value});
    }
  }
  local.outputs[0].value =
      local.AddOp({"reshape",
                   {split.values[awaited[0]].value},
                   {},
                   {{"shape", Ints{}}},
                   split.first_later_op->origin},
                  {{whole.function.TypeOf(awaited[0]).dtype}})[0];

  std::erase_if(tail.function.ops, [&](const ir::Op& op) {
    return std::ranges::any_of(op.outputs, [&](ir::ValueId output) {
      return split.values[output].kind == Kind::kCombined;
    });
  });
  const std::vector<ir::Binding> parameters = tail.function.parameters;
  ops::RemoveDeadCode(tail.function);
  tail.function.parameters = parameters;
  REGATTA_ASSIGN_OR_RETURN(ops::GradientGraph gradient,
                           ops::Differentiate(tail));
  if (gradient.gradients[awaited[0]] == ir::kNoValue) {
    return CannotSplit(*split.first_later_op, "no gradient passes it");
  }
  epilogue.function = std::move(gradient.function);
  epilogue.function.outputs.push_back({"", gradient.gradients[awaited[0]]});
  split.batches.epilogue = std::move(epilogue);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Microbatches> SplitBatch(ops::LossGraph graph, int64_t count,
                                        bool allow_batch_statistics) {
  if (count == 1) return WholeBatch(std::move(graph));
  const ir::Function& whole = graph.function;
  REGATTA_RETURN_IF_ERROR(HoistFromBranches(graph.function));
  REGATTA_ASSIGN_OR_RETURN(const Plan plan, PlanRows(whole, count));
  REGATTA_ASSIGN_OR_RETURN(SplitRows split,
                           SplitIntoRows(whole, plan, allow_batch_statistics));

  ir::Function& local = split.batches.graph.function;
  for (const ir::Binding& output : whole.outputs) {
    const MicrobatchValue& known = split.values[output.value];
    const bool is_loss = local.outputs.empty();
    const bool is_known =
        known.kind == Kind::kExact
            ? known.value != ir::kNoValue && known.layout.is_replicated()
            : is_loss && known.reduction == Reduction::kSum;
    if (!is_known) {
      return absl::InvalidArgumentError(
          absl::StrCat("microbatches would change '", output.name,
                       "', which is no sum over the batch's rows"));
    }
    local.outputs.push_back({output.name, known.value});
  }
  if (split.values[whole.outputs[0].value].kind == Kind::kLater) {
    REGATTA_RETURN_IF_ERROR(AddEpilogue(graph, split));
  }
  REGATTA_RETURN_IF_ERROR(ops::Simplify(local));
  split.batches.graph.trainable = std::move(graph.trainable);
  return std::move(split.batches);
}

}  // namespace regatta
