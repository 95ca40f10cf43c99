// A branch or a loop becomes an op with regions if its blocks have static
// shapes. Otherwise the blocks are inlined as the predicate directs, which ends
// a segment wherever the predicate depends on the data.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "framework/op_desc.h"
#include "framework/pir_names.h"
#include "ir/core/control_flow.h"
#include "ir/core/function.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/sub_block.h"
#include "ops/import/value.h"
#include "ops/import/walker.h"

namespace regatta::ops::lowering {
namespace {

// Shapes often settle after an iteration or two, as when a sum starts as a
// scalar zero.
constexpr int64_t kRegionAttempts = 3;
constexpr int64_t kMaxUnrolledIterations = 4096;

// An `if` or a `while` of either format.
struct Control {
  void AddSlot(std::optional<Values> initial, const std::string& result) {
    state.push_back(std::move(initial));
    results.push_back(result);
  }

  std::vector<SubBlock> blocks;
  State state;
  std::vector<std::string> results;  // For each slot, the var that it ends in.
};

std::optional<Values> Holding(const Walker& walker, const std::string& var) {
  if (const Values* held = walker.Find(var)) return *held;
  return walker.IsArray(var) ? std::optional(Values()) : std::nullopt;
}

Control ReadBlocks(PaddleOp& op, size_t count) {
  op.Ignore({kPirRegions, "sub_block", "skip_eager_deletion_vars", "x", "input",
             "fake_false_branch"});
  Control control;
  const std::vector<int32_t> indices = op.desc().SubBlocks();
  if (op.Require(indices.size() == count, "it lacks a block")) {
    for (const int32_t index : indices) {
      control.blocks.emplace_back(op.walker(), index);
    }
  }
  return control;
}

void AddOuterWrites(const Walker& walker, Control& control) {
  for (const SubBlock& writer : control.blocks) {
    for (const std::string& var : writer.outer_writes) {
      if (!walker.IsRead(var) || std::ranges::count(control.results, var) > 0) {
        continue;
      }
      control.AddSlot(Holding(walker, var), var);
      for (SubBlock& block : control.blocks) block.slots.push_back({var, var});
    }
  }
}

void SetResults(PaddleOp& op, const Control& control) {
  for (size_t i = 0; i < control.state.size(); ++i) {
    if (const auto& held = control.state[i];
        held && !control.results[i].empty()) {
      op.SetVar(control.results[i], *held);
    }
  }
}

Value ReadPredicate(PaddleOp& op, const std::optional<Values>& held) {
  if (held && held->size() == 1 && held->front().num_elements() == 1 &&
      held->front().dtype() == DataType::kBool) {
    return held->front();
  }
  return {op.builder(), op.builder().Fail("its condition must be one bool")};
}

bool Decide(PaddleOp& op, Value predicate) {
  return op.walker().Demand(predicate, "the condition").ToInts() ==
         std::vector<int64_t>{1};
}

bool HaveSameTypes(const Values& a, const Values& b) {
  return std::ranges::equal(a, b, {}, &Value::type, &Value::type);
}

void Append(const Values& more, Values& values) {
  values.insert(values.end(), more.begin(), more.end());
}

// Emits the op, and puts its results in place of the values of `slots`.
void EmitControl(PaddleOp& op, std::string_view type, const Values& operands,
                 std::vector<std::shared_ptr<const ir::Function>> regions,
                 const std::vector<Values*>& slots) {
  ir::Op control{.type = std::string(type), .origin = op.walker().origin()};
  for (const Value operand : operands) control.inputs.push_back(operand.id());
  std::vector<TensorType> types;
  for (const ir::Binding& output : regions[0]->outputs) {
    types.push_back(regions[0]->TypeOf(output.value));
  }
  control.regions = std::move(regions);
  const ir::ValueIds results =
      op.walker().function().AddOp(std::move(control), types);
  size_t next = 0;
  for (Values* slot : slots) {
    for (Value& value : *slot) value = {op.builder(), results[next++]};
  }
}

State Captured(Region& region, State state) {
  for (std::optional<Values>& held : state) {
    if (!held) continue;
    for (Value& value : *held) value = region.Capture(value);
  }
  return state;
}

Values ZerosLike(Region& region, Values values) {
  for (Value& value : values) {
    value = Fill(region.builder(), value.dtype(), value.shape(), 0);
  }
  return values;
}

bool EmitIf(PaddleOp& op, Value predicate, Control& control) {
  std::array<Region, 2> regions = {Region(op.walker()), Region(op.walker())};
  std::array<State, 2> ends;
  // Each also takes what the other reads, in the same order.
  regions[0].Capture(predicate);
  for (size_t i = 0; i < 2; ++i) {
    regions[i].ShareStep();
    ends[i] = regions[i].Lower(control.blocks[i],
                               Captured(regions[i], control.state));
    if (const absl::Status& error = regions[i].builder().status();
        !error.ok()) {
      // Training has no later segment in which to try the branch alone.
      if (op.builder().is_training()) op.builder().Fail(error);
      return false;
    }
    for (const Value read : regions[i].operands()) regions[1 - i].Capture(read);
  }

  std::array<Values, 2> outputs;
  std::vector<Values*> slots;
  for (size_t i = 0; i < control.state.size(); ++i) {
    std::optional<Values>& first = ends[0][i];
    std::optional<Values>& second = ends[1][i];
    // A var that a branch leaves without a value is not read after that branch.
    if (first && !second) second = ZerosLike(regions[1], *first);
    if (second && !first) first = ZerosLike(regions[0], *second);
    if (!first || !second) continue;
    if (!HaveSameTypes(*first, *second)) return false;
    Append(*first, outputs[0]);
    Append(*second, outputs[1]);
    slots.push_back(&*first);
  }
  EmitControl(op, ir::kIfOp, regions[0].operands(),
              {regions[0].Finish(outputs[0]), regions[1].Finish(outputs[1])},
              slots);
  control.state = std::move(ends[0]);
  return true;
}

void LowerBranches(PaddleOp& op, Value predicate, Control& control) {
  AddOuterWrites(op.walker(), control);
  predicate = ReadPredicate(op, Values{predicate});
  if (!op.ok()) return;
  if (op.builder().IsKnown(predicate.id()) || !EmitIf(op, predicate, control)) {
    const SubBlock& taken = control.blocks[Decide(op, predicate) ? 0 : 1];
    if (op.ok()) control.state = Inline(op.walker(), taken, control.state);
  }
  SetResults(op, control);
}

void LowerIf(PaddleOp& op) {
  Control control = ReadBlocks(op, 2);
  const std::vector<std::string>& results = op.desc().Output(kPirResults);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!op.Needs(i)) continue;
    control.AddSlot(std::nullopt, results[i]);
    for (SubBlock& block : control.blocks) {
      if (!op.Require(i < block.yields.size(), "a branch yields too little")) {
        return;
      }
      block.slots.push_back({"", block.yields[i]});
    }
  }
  LowerBranches(op, op.Input("cond"), control);
}

void LowerConditionalBlock(PaddleOp& op) {
  Control control = ReadBlocks(op, 1);
  control.blocks.emplace_back();
  if (op.Bool("is_scalar_condition")) {
    LowerBranches(op, op.Input("cond"), control);
    return;
  }
  op.Ignore({"cond"});
  const bool has_data = std::ranges::all_of(
      op.Inputs("input"), [](Value x) { return x.num_elements() > 0; });
  LowerBranches(op, Fill(op.builder(), DataType::kBool, {}, has_data ? 1 : 0),
                control);
}

// Only the var that the mask names need have a value.
void LowerSelectInput(PaddleOp& op) {
  const Value mask = Reshape(op.Input("mask"), {});
  op.Ignore({"x", "other"});
  std::vector<std::string> vars = op.desc().Input("X");
  if (op.is_pir() && op.ok()) {
    const std::vector<std::string>& operands = op.desc().Input(kPirOperands);
    vars.assign(operands.begin() + 1, operands.end());
  }
  State choices;
  for (const std::string& var : vars)
    choices.push_back(Holding(op.walker(), var));
  if (!op.builder().IsKnown(mask.id()) && choices.size() == 2) {
    const Values first = choices[0].value_or(Values());
    const Values second = choices[1].value_or(Values());
    if (first.size() == 1 && HaveSameTypes(first, second)) {
      op.SetVar(op.name(),
                {Where(Cast(mask, DataType::kBool), second[0], first[0])});
      return;
    }
  }
  for (const int64_t index : op.walker().Demand(mask, "the mask").ToInts()) {
    if (!op.Require(index >= 0 && index < std::ssize(choices),
                    "its mask names no input")) {
      return;
    }
    if (const auto& chosen = choices[index]) op.SetVar(op.name(), *chosen);
  }
}

// Only the output that the mask names is read.
void LowerSelectOutput(PaddleOp& op) {
  op.Ignore({"mask"});
  const Values x = op.Inputs("x");
  for (const std::string& var : op.desc().Output("Out")) op.SetVar(var, x);
}

enum class Attempt : uint8_t { kEmitted, kImpossible, kMoreSlotsVary };

// Carries only the slots that are known to vary, so that the others can be
// constants in the body, and marks those that turn out to vary too.
Attempt TryWhile(PaddleOp& op, Control& control, std::vector<bool>& varies) {
  Region body(op.walker());
  State start = control.state;
  for (const bool carried : {true, false}) {
    for (size_t i = 0; i < start.size(); ++i) {
      std::optional<Values>& held = start[i];
      if (!held || varies[i] != carried) continue;
      for (Value& value : *held) {
        value = carried ? body.AddInput(value) : body.Capture(value);
      }
    }
  }
  const State end = body.Lower(control.blocks[0], start);
  if (!body.builder().ok()) return Attempt::kImpossible;

  Attempt attempt = Attempt::kEmitted;
  Values outputs;
  std::vector<Values*> slots;
  for (size_t i = 0; i < start.size(); ++i) {
    std::optional<Values>& held = control.state[i];
    const std::optional<Values>& before = start[i];
    const std::optional<Values>& after = end[i];
    if (!before && !after) continue;
    if (!held || !before || !after || !HaveSameTypes(*before, *after)) {
      return Attempt::kImpossible;
    }
    if (varies[i]) {
      Append(*after, outputs);
      slots.push_back(&*held);
    } else if (!std::ranges::equal(*before, *after, {}, &Value::id,
                                   &Value::id)) {
      varies[i] = true;
      attempt = Attempt::kMoreSlotsVary;
    }
  }
  if (attempt == Attempt::kEmitted) {
    EmitControl(op, ir::kWhileOp, body.operands(), {body.Finish(outputs)},
                slots);
  }
  return attempt;
}

bool EmitWhile(PaddleOp& op, Control& control) {
  std::vector<bool> varies(control.state.size());
  varies[0] = true;
  Attempt attempt = Attempt::kMoreSlotsVary;
  while (attempt == Attempt::kMoreSlotsVary) {
    attempt = TryWhile(op, control, varies);
  }
  return attempt == Attempt::kEmitted;
}

// So that a later segment takes an unrolled loop up where this one left it.
void KeepProgress(Walker& walker, int64_t iteration, const State& state) {
  ValueBuilder& builder = walker.builder();
  walker.Keep("iteration",
              {{builder, builder.IntScalar(DataType::kInt64, iteration)}});
  for (size_t i = 0; i < state.size(); ++i) {
    if (const auto& held = state[i]) walker.Keep(absl::StrCat(i), *held);
  }
}

int64_t RecallProgress(Walker& walker, State& state) {
  const Values* iteration = walker.Recall("iteration");
  if (iteration == nullptr) return 0;
  for (size_t i = 0; i < state.size(); ++i) {
    if (const Values* held = walker.Recall(absl::StrCat(i))) state[i] = *held;
  }
  return walker.builder().ConstantValue(iteration->front().id())->ToInts()[0];
}

// Slot 0 is the condition.
void LowerLoop(PaddleOp& op, Control& control) {
  Walker& walker = op.walker();
  AddOuterWrites(walker, control);
  bool goes_on = true;
  for (int64_t iteration = RecallProgress(walker, control.state);
       goes_on && op.ok(); ++iteration) {
    const Value predicate = ReadPredicate(op, control.state[0]);
    if (!op.ok()) return;
    const Tensor* known = op.builder().ConstantValue(predicate.id());
    if (known != nullptr && known->ToInts()[0] == 0) break;
    // A `while` has no gradient, so training unrolls as far as it can.
    const bool tries_region =
        op.builder().is_training()
            ? known == nullptr || iteration >= kMaxUnrolledIterations
            : iteration < kRegionAttempts;
    if (tries_region && EmitWhile(op, control)) break;
    if (iteration > kMaxUnrolledIterations) {
      op.builder().Fail(absl::UnimplementedError(absl::StrCat(
          "a loop in which sizes change, or that draws random numbers, may run "
          "at most ",
          kMaxUnrolledIterations, " times")));
      return;
    }
    KeepProgress(walker, iteration, control.state);
    walker.journal().Enter(iteration);
    goes_on = Decide(op, predicate);
    if (goes_on) {
      control.state = Inline(walker, control.blocks[0], control.state);
    }
    if (goes_on && op.ok() && !walker.in_region()) walker.journal().Forget();
    walker.journal().Leave();
  }
  SetResults(op, control);
}

void LowerWhile(PaddleOp& op) {
  Control control = ReadBlocks(op, 1);
  op.AllInputs();
  if (!op.ok()) return;
  SubBlock& body = control.blocks[0];
  const std::vector<std::string>& operands = op.desc().Input(kPirOperands);
  const std::vector<std::string>& results = op.desc().Output(kPirResults);
  if (!op.Require(
          operands.size() == results.size() + 1 &&
              body.arguments.size() == results.size() &&
              body.yields.size() == operands.size(),
          "its body does not take and yield one value for each result")) {
    return;
  }
  control.AddSlot(Holding(op.walker(), operands[0]), "");
  body.slots.push_back({"", body.yields[0]});
  for (size_t i = 0; i < results.size(); ++i) {
    if (!op.Needs(i) && !body.Uses(body.arguments[i])) continue;
    control.AddSlot(Holding(op.walker(), operands[i + 1]), results[i]);
    body.slots.push_back({body.arguments[i], body.yields[i + 1]});
  }
  LowerLoop(op, control);
}

void LowerLegacyWhile(PaddleOp& op) {
  Control control = ReadBlocks(op, 1);
  const Value predicate = op.Input("condition");
  const std::vector<std::string>& vars = op.desc().Input("Condition");
  if (!op.Require(vars.size() == 1, "it needs one condition")) return;
  control.AddSlot(Values{predicate}, vars[0]);
  control.blocks[0].slots.push_back({vars[0], vars[0]});
  LowerLoop(op, control);
}

// The op that owns the block reads its operands.
void LowerYield(PaddleOp& op) { op.AllInputs(); }

}  // namespace

std::vector<Lowering> ControlLowerings() {
  return {
      {"if(cond)", "", LowerIf},
      {"", "conditional_block,conditional_block_infer", LowerConditionalBlock},
      {"select_input(mask x other)", "select_input", LowerSelectInput},
      {"", "select_output", LowerSelectOutput},
      {"while", "", LowerWhile},
      {"", "while", LowerLegacyWhile},
      {"cf.yield", "", LowerYield},
  };
}

}  // namespace regatta::ops::lowering
