#include "ops/import/statistics.h"

#include <string>
#include <string_view>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "framework/op_desc.h"
#include "ir/node.h"
#include "ops/import/lowering.h"

namespace regatta::ops::lowering {
namespace {

constexpr std::string_view kViews[] = {
    "share_data", "reshape", "reshape2", "legacy_reshape",
    "view_shape", "squeeze", "squeeze2", "unsqueeze",
    "unsqueeze2", "flatten", "flatten2", "flatten_contiguous_range"};

ir::ValueId FirstValue(const TrainingMode& training, Value value) {
  const auto found = training.first_values.find(value.id());
  return found == training.first_values.end() ? value.id() : found->second;
}

// Floats along one dimension.
bool CouldBeStatistic(Value value) {
  return IsFloat(value.dtype()) && !IsSelection(value) &&
         absl::c_linear_search(value.shape(), value.num_elements());
}

// Simplify undoes this.
Value Distinct(Value value) {
  Shape other = {value.num_elements()};
  if (value.rank() == 1) other.push_back(1);
  return Reshape(Reshape(value, other), value.shape());
}

bool IsBatchNorm(const OpDesc& op) {
  return absl::StrContains(op.type(), "batch_norm");
}

bool PassesOperandsOn(const OpDesc& op) {
  return IsBatchNorm(op) || op.type().starts_with("builtin.") ||
         !op.SubBlocks().empty();
}

}  // namespace

Running::Running(const Walker& walker, Value given)
    : training_(walker.in_region() ? nullptr : walker.training()),
      value_(given) {
  if (training_ == nullptr) return;
  first_ = FirstValue(*training_, given);
  const ir::ValueId newest =
      training_->statistics.try_emplace(first_, first_).first->second;
  value_ = Reshape({given.builder(), newest}, given.shape());
  training_->first_values[value_.id()] = first_;
}

void Running::Update(Value batch, Value momentum) {
  const Value kept = value_ * momentum;
  value_ = kept + batch * (1 - momentum);
  if (training_ == nullptr) return;
  training_->statistics[first_] = value_.id();
  training_->first_values[value_.id()] = first_;
}

bool IsStatistic(const TrainingMode& training, Value value) {
  return training.statistics.contains(FirstValue(training, value));
}

Values ShowUpdates(Walker& walker, const ir::Node& op) {
  TrainingMode& training = *walker.training();
  Values operands;
  if (IsBatchNorm(*op.op())) return operands;
  for (const ir::Node* var : op.inputs()) {
    const Values* held = var->IsCtrlVar() ? nullptr : walker.Find(var->name());
    if (held == nullptr || held->size() != 1) continue;
    Value value = held->front();
    if (!CouldBeStatistic(value)) continue;
    const ir::ValueId first = FirstValue(training, value);
    const auto newest = training.statistics.find(first);
    if (newest != training.statistics.end() && newest->second != first) {
      value = StopGradient(
          Reshape({value.builder(), newest->second}, value.shape()));
      training.first_values[value.id()] = first;
      walker.Bind(var->name(), {value});
    }
    operands.push_back(value);
  }
  return operands;
}

void TellViewsFromCopies(Walker& walker, const OpDesc& op,
                         const Values& operands) {
  if (operands.empty() || PassesOperandsOn(op)) return;
  TrainingMode& training = *walker.training();
  const std::string_view type = WithoutDialect(op.type());
  const bool is_view =
      absl::c_linear_search(kViews, absl::StripSuffix(type, "_"));
  for (const std::string& var : op.OutputArgumentNames()) {
    const Values* held = walker.Find(var);
    if (held == nullptr || held->size() != 1) continue;
    const Value result = held->front();
    const auto is_result = [&](Value value) {
      return value.id() == result.id();
    };
    if (is_view) {
      training.first_values[result.id()] = FirstValue(training, operands[0]);
    } else if (absl::c_any_of(operands, is_result) &&
               !absl::c_linear_search(op.InputArgumentNames(), var)) {
      walker.Bind(var, {Distinct(result)});
    }
  }
}

}  // namespace regatta::ops::lowering
