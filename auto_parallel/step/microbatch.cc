#include "auto_parallel/step/microbatch.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/propagate/propagate.h"
#include "auto_parallel/step/combine.h"
#include "auto_parallel/step/own_values.h"
#include "auto_parallel/step/row_splitter.h"
#include "framework/base/status_macros.h"
#include "ops/autodiff/differentiate.h"
#include "ops/autodiff/gradient_path.h"
#include "ops/defs/cache.h"
#include "ops/defs/queries.h"
#include "ops/passes/hoist.h"
#include "ops/passes/row_picks.h"
#include "ops/passes/simplify.h"

namespace regatta {
namespace {

using Kind = MicrobatchValue::Kind;

// Traffic means nothing between microbatches, and plan files depend on this
// cut.
constexpr Conflicts kConflicts = Conflicts::kLargestWins;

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
  const auto by_rows = [&](ir::ValueId value) {
    std::vector<DimLayout> dims =
        Layout::Replicated(function.TypeOf(value).shape).dims();
    dims[0][0].axes = {AxisPart::Whole(mesh, 0)};
    return Layout(std::move(dims));
  };
  std::vector<PinnedValue> pins;
  ir::ValueIds batch;
  const std::vector<bool> is_cache = ops::FindCaches(function);
  for (const auto* sources : {&function.inputs, &function.parameters}) {
    for (const ir::Binding& source : *sources) {
      const Shape& shape = function.TypeOf(source.value).shape;
      // A cache's first dimension may hold the heads too.
      const bool has_rows = is_cache[source.value]
                                ? shape[0] % rows == 0
                                : sources == &function.inputs &&
                                      !shape.empty() && shape[0] == rows;
      if (has_rows) batch.push_back(source.value);
      pins.push_back({source.value, has_rows ? by_rows(source.value)
                                             : Layout::Replicated(shape)});
    }
  }
  Plan plan = Propagate(function, mesh, pins, {}, kConflicts);

  // Batch norm takes a microbatch's rows even after an op that needed them all.
  const size_t sources = pins.size();
  const std::vector<bool> is_of_batch = FindOwnValues(function, batch);
  for (const ir::Op& op : function.ops) {
    if (!op.regions.empty() || !TakesBatchStatistics(op)) continue;
    const ir::ValueId x = op.inputs[0];
    const Layout& layout = plan.LayoutOf(x);
    if (is_of_batch[x] && function.TypeOf(x).shape[0] % rows == 0 &&
        (layout.SplitAxes().empty() ||
         !IsEvenAlongOneDimension(layout, count))) {
      pins.push_back({x, by_rows(x)});
    }
  }
  if (pins.size() == sources) return plan;
  return Propagate(function, mesh, pins, {}, kConflicts);
}

ir::ValueIds TrainedValues(const ir::Module& module) {
  ir::ValueIds trained;
  for (const auto& [name, value] : module.function.parameters) {
    if (module.trainable.contains(name)) trained.push_back(value);
  }
  return trained;
}

std::vector<bool> FindGradientReceivers(const ir::Module& module) {
  const ir::ValueId loss = module.function.outputs[0].value;
  std::vector<bool> receives =
      ops::OnGradientPath(module.function, TrainedValues(module), {loss});
  receives[loss] = true;
  return receives;
}

// For each value, whether both the batch's rows and a weight go into it.
std::vector<bool> FindRowActivations(const ir::Function& function) {
  ir::ValueIds inputs;
  for (const ir::Binding& input : function.inputs)
    inputs.push_back(input.value);
  std::vector<bool> found = FindOwnValues(function, inputs);
  const std::vector<bool> is_data = ops::FindDataValues(function);
  for (size_t i = 0; i < found.size(); ++i) found[i] = found[i] && !is_data[i];
  return found;
}

// Makes the awaited values the microbatch's outputs, with the one that has a
// gradient as its loss.
absl::Status AddEpilogue(const ir::Module& whole, SplitRows& split) {
  const std::vector<bool> varies =
      ops::VariesWith(whole.function, TrainedValues(whole));
  std::vector<ir::ValueId>& awaited = split.awaited;
  const auto rest = std::ranges::stable_partition(
      awaited, [&](ir::ValueId value) { return varies[value]; });
  if (awaited.size() - rest.size() != 1 ||
      whole.function.TypeOf(awaited[0]).num_elements() != 1 ||
      split.values[awaited[0]].reduction != Reduction::kSum) {
    return CannotSplit(*split.first_later_op,
                       "its gradient needs several sums over the whole batch");
  }

  ir::Function& local = split.batches.module.function;
  ir::Module tail{whole.function, {"0"}};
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
  // A factor of 0 could not say that the weights got no gradient.
  if (gradient.reached[awaited[0]] != ops::kAlwaysReached) {
    return CannotSplit(*split.first_later_op, "only some branches read it");
  }
  epilogue.function = std::move(gradient.function);
  epilogue.function.outputs.push_back({"", gradient.gradients[awaited[0]]});
  split.batches.epilogue = std::move(epilogue);
  return absl::OkStatus();
}

// Whether `value` is one of batch norm's running statistics, or a copy.
bool IsRunningStatistic(const ir::Function& function,
                        const std::vector<int>& producers, ir::ValueId value) {
  if (producers[value] < 0) return false;
  const ir::Op& op = function.ops[producers[value]];
  const ops::OpKind kind = ops::KindOf(op);
  if (kind == ops::OpKind::kAlias || kind == ops::OpKind::kCast) {
    return IsRunningStatistic(function, producers, op.inputs[0]);
  }
  return ops::IsOfBatchNorm(op) || TakesBatchStatistics(op);
}

// Only those may change with each microbatch.
absl::Status CheckState(const Microbatches& batches) {
  const ir::Function& function = batches.module.function;
  const std::vector<bool> is_own = FindOwnValues(function, OwnSources(batches));
  const std::vector<int> producers = function.Producers();
  for (const auto& [name, value] :
       absl::MakeSpan(function.outputs).subspan(batches.module.num_results)) {
    if (name.empty() || !is_own[value] ||
        IsRunningStatistic(function, producers, value)) {
      continue;
    }
    return absl::InvalidArgumentError(absl::StrCat(
        "microbatches would change '", name, "'",
        producers[value] < 0
            ? ""
            : " at " + DescribeOp(function.ops[producers[value]]),
        ": it depends on batch norm's statistics, of which each has its own"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Microbatches> Split(const ir::Module& module, const Plan& plan,
                                   const RowOptions& options) {
  REGATTA_ASSIGN_OR_RETURN(SplitRows split,
                           SplitIntoRows(module.function, plan, options));
  if (module.trains() &&
      split.values[module.function.outputs[0].value].kind == Kind::kLater) {
    REGATTA_RETURN_IF_ERROR(AddEpilogue(module, split));
  }
  ir::Module& local = split.batches.module;
  REGATTA_RETURN_IF_ERROR(ops::Simplify(local.function));
  local.trainable = module.trainable;
  local.num_results = module.num_results;
  if (!module.trains()) return std::move(split.batches);
  REGATTA_RETURN_IF_ERROR(CheckState(split.batches));
  REGATTA_RETURN_IF_ERROR(
      MarkSharedGradients(local, OwnSources(split.batches)));
  return std::move(split.batches);
}

}  // namespace

Microbatches WholeBatch(ir::Module module) {
  Microbatches batches{.module = std::move(module)};
  ir::Function& prologue = batches.prologue;
  for (const ir::Binding& input : batches.module.function.inputs) {
    batches.inputs.push_back({static_cast<int>(prologue.inputs.size())});
    prologue.inputs.push_back(
        {input.name,
         prologue.AddValue(batches.module.function.TypeOf(input.value))});
  }
  prologue.outputs = prologue.inputs;
  return batches;
}

absl::StatusOr<Microbatches> SplitBatch(ir::Module module, int64_t count,
                                        bool allow_batch_statistics) {
  if (count == 1) return WholeBatch(std::move(module));
  ir::Function& whole = module.function;
  REGATTA_RETURN_IF_ERROR(ops::HoistFromBranches(whole));
  REGATTA_RETURN_IF_ERROR(
      ops::PickWithinRows(whole, FindRowActivations(whole)));
  REGATTA_ASSIGN_OR_RETURN(const Plan plan, PlanRows(whole, count));
  // One round is enough for most losses, with an epilogue if need be.
  RowOptions options{
      .trains = module.trains(),
      .num_results = module.num_results,
      .allow_batch_statistics = allow_batch_statistics && module.trains()};
  absl::StatusOr<Microbatches> batches = Split(module, plan, options);
  if (batches.ok()) return batches;
  options.combines = true;
  options.has_gradient = FindGradientReceivers(module);
  return Split(module, plan, options);
}

}  // namespace regatta
