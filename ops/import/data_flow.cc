#include "ops/import/data_flow.h"

#include <string_view>
#include <utility>

#include "absl/algorithm/container.h"
#include "framework/pir_names.h"
#include "framework/var_desc.h"
#include "ops/import/program_edits.h"

namespace regatta::ops::lowering {
namespace {

// They read no element of their operands.
constexpr std::string_view kReadShapes[] = {
    "shape",         "shape64",         "numel",
    "size",          "full_like",       "full_batch_size_like",
    "fill_any_like", "fill_zeros_like", "fill_constant_batch_size_like"};

}  // namespace

DataFlow::DataFlow(const Model& model, const ProgramDesc& program,
                   const std::set<std::string>& stops) {
  for (const ModelTensor& parameter : model.parameters) Intern(parameter.var);
  num_parameters_ = names_.size();
  Visit(program, program.block(0));
  readers_.resize(names_.size());
  writers_.resize(names_.size());
  const Set stopped = SetOf(stops);
  for (size_t i = 0; i < steps_.size(); ++i) {
    Step& step = steps_[i];
    step.passes_gradient &= !stopped[step.output];
    for (const Var input : step.inputs) readers_[input].push_back(i);
    writers_[step.output].push_back(i);
  }
  std::set<std::string> inputs;
  for (const ModelTensor& input : model.inputs) inputs.insert(input.var);
  from_data_ = Forward(SetOf(inputs));
}

DataFlow::Var DataFlow::Intern(const std::string& name) {
  const auto [entry, is_new] = vars_.try_emplace(name, names_.size());
  if (is_new) names_.push_back(name);
  return entry->second;
}

void DataFlow::Visit(const ProgramDesc& program, const BlockDesc& block) {
  for (size_t i = 0; i < block.ops().size(); ++i) {
    const OpDesc& op = block.ops()[i];
    if (op.type() == kUpdateOp ||
        absl::c_linear_search(kReadShapes, PlainType(op))) {
      continue;
    }
    const std::vector<std::string> inputs = op.InputArgumentNames();
    const std::vector<int32_t> blocks = op.SubBlocks();
    if (blocks.empty()) {
      for (const std::string& output : op.OutputArgumentNames()) {
        Add(block, i, inputs, output);
      }
    }
    // A loop's operands and yields start with its condition.
    const size_t skip = op.type() == "pd_op.while" ? 1 : 0;
    const auto pass = [&](const std::vector<std::string>& from,
                          const std::vector<std::string>& to) {
      for (size_t k = 0; k < to.size() && k + skip < from.size(); ++k) {
        Add(block, i, {&from[k + skip], 1}, to[k]);
      }
    };
    for (const int32_t index : blocks) {
      const BlockDesc& inner = program.block(index);
      pass(inputs, inner.arguments());
      Visit(program, inner);
      if (inner.ops().empty()) continue;
      const auto& yields = inner.ops().back().Input(kPirOperands);
      pass(yields, inner.arguments());
      pass(yields, op.Output(kPirResults));
      if (skip > 0) pass(inputs, op.Output(kPirResults));
    }
  }
}

void DataFlow::Add(const BlockDesc& block, size_t position,
                   absl::Span<const std::string> inputs,
                   const std::string& output) {
  if (output == kEmptyVarName || Intern(output) < num_parameters_) return;
  const OpDesc& op = block.ops()[position];
  const VarDesc* declared = block.FindVarRecursive(output);
  Step step{.op = &op,
            .block = block.index(),
            .position = position,
            .inputs = {},
            .output = Intern(output),
            .passes_gradient = PlainType(op) != "share_data" &&
                               (declared == nullptr || HoldsFloats(*declared))};
  for (const std::string& input : inputs) {
    if (input != kEmptyVarName) step.inputs.push_back(Intern(input));
  }
  steps_.push_back(std::move(step));
}

DataFlow::Set DataFlow::SetOf(const std::set<std::string>& names) const {
  Set set(names_.size());
  for (const std::string& name : names) {
    if (const auto found = vars_.find(name); found != vars_.end()) {
      set[found->second] = true;
    }
  }
  return set;
}

DataFlow::Set DataFlow::Forward(Set vars, Filter follows) const {
  return Reach(std::move(vars), /*is_forward=*/true, follows);
}

DataFlow::Set DataFlow::Backward(Set vars, Filter follows) const {
  return Reach(std::move(vars), /*is_forward=*/false, follows);
}

DataFlow::Set DataFlow::Reach(Set vars, bool is_forward, Filter follows) const {
  std::vector<Var> pending;
  for (Var var = 0; var < vars.size(); ++var) {
    if (vars[var]) pending.push_back(var);
  }
  while (!pending.empty()) {
    const Var var = pending.back();
    pending.pop_back();
    for (const size_t index : (is_forward ? readers_ : writers_)[var]) {
      const Step& step = steps_[index];
      if (!follows(step)) continue;
      for (const Var next : is_forward ? absl::MakeConstSpan(&step.output, 1)
                                       : absl::MakeConstSpan(step.inputs)) {
        if (!vars[next]) pending.push_back(next);
        vars[next] = true;
      }
    }
  }
  return vars;
}

bool DataFlow::ReadsWeight(const Step& step, const Set& vars) const {
  return absl::c_any_of(step.inputs, [&](Var input) {
    return vars[input] && !from_data_[input];
  });
}

DataFlow::Set DataFlow::InputsOfLayers(const Set& vars,
                                       const Set& reached) const {
  Set inputs(names_.size());
  for (const Step& step : steps_) {
    if (step.passes_gradient && reached[step.output] &&
        ReadsWeight(step, vars)) {
      for (const Var input : step.inputs) inputs[input] = true;
    }
  }
  return inputs;
}

}  // namespace regatta::ops::lowering
