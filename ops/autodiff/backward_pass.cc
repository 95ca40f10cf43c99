#include "ops/autodiff/backward_pass.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <tuple>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "ir/core/control_flow.h"
#include "ops/autodiff/gradient_path.h"
#include "ops/defs/registry.h"
#include "ops/passes/simplify.h"

namespace regatta::ops {
namespace {

using Positions = std::vector<size_t>;

ir::ValueIds ValuesAt(const std::vector<ir::Binding>& bindings,
                      const Positions& positions) {
  ir::ValueIds values;
  for (const size_t at : positions) values.push_back(bindings[at].value);
  return values;
}

struct BranchGradients {
  ir::Function function;
  std::vector<Reach> reached;  // For each of the operands.
};

// Takes a branch's inputs and then the gradients of its `results`, each
// followed by its Reach if that in `seeds` is conditional. Runs the branch
// again, and gives the gradients of its `operands`.
absl::StatusOr<BranchGradients> BackwardBranch(const ir::Function& branch,
                                               const Positions& operands,
                                               const Positions& results,
                                               absl::Span<const Reach> seeds) {
  BranchGradients backward{branch};
  ir::Function& function = backward.function;
  const auto add_input = [&](TensorType type) {
    function.inputs.push_back({"", function.AddValue(std::move(type))});
    return function.inputs.back().value;
  };
  const ir::ValueIds sources = ValuesAt(branch.inputs, operands);
  const ir::ValueIds targets = ValuesAt(branch.outputs, results);
  BackwardPass pass(branch, function, sources, targets);
  for (size_t i = 0; i < targets.size(); ++i) {
    const Term gradient{&pass, add_input(branch.TypeOf(targets[i]))};
    pass.Seed(
        targets[i], gradient,
        IsConditional(seeds[i]) ? add_input({DataType::kBool}) : seeds[i]);
  }
  REGATTA_RETURN_IF_ERROR(pass.Run());
  function.outputs.clear();
  for (const ir::ValueId source : sources) {
    function.outputs.push_back({"", pass.gradients()[source]});
    backward.reached.push_back(pass.reached()[source]);
  }
  return backward;
}

void OutputReach(ir::Function& function, Reach reach) {
  if (!IsConditional(reach)) {
    reach = Builder(function).IntScalar(DataType::kBool,
                                        reach == kAlwaysReached ? 1 : 0);
  }
  function.outputs.push_back({"", reach});
}

}  // namespace

BackwardPass::BackwardPass(const ir::Function& forward, ir::Function& function,
                           absl::Span<const ir::ValueId> sources,
                           absl::Span<const ir::ValueId> targets)
    : forward_(forward),
      function_(function),
      builder_(function),
      sources_(sources.begin(), sources.end()),
      on_path_(OnGradientPath(forward, sources, targets)),
      current_(static_cast<int>(forward.ops.size()) - 1),
      first_readers_(forward.values.size(), -1),
      first_slices_(forward.values.size(), -1),
      is_source_(forward.values.size()),
      producers_(forward.Producers()),
      forward_ops_(forward.ops.size()),
      gradients_(forward.values.size(), ir::kNoValue),
      reached_(forward.values.size(), kNeverReached) {
  std::iota(forward_ops_.begin(), forward_ops_.end(), 0);
  for (const ir::ValueId source : sources) is_source_[source] = true;
  for (int index = current_; index >= 0; --index) {
    const ir::Op& op = forward.ops[index];
    for (const ir::ValueId value : op.inputs) first_readers_[value] = index;
    if (op.type == "slice") first_slices_[op.inputs[0]] = index;
  }
}

void BackwardPass::Seed(ir::ValueId target, Term term, Reach reach) {
  if (on_path_[target]) Accumulate(target, term);
  AddReach(target, reach);
}

absl::Status BackwardPass::Run() {
  // What seeds the pass belongs to the last op that it differentiates.
  const auto has_gradient = [&](ir::ValueId id) {
    return gradients_[id] != ir::kNoValue || parts_.contains(id);
  };
  bool has_begun = false;
  for (; current_ >= 0 && builder_.ok(); --current_) {
    builder_.SetOrigin(op().origin);
    const size_t emitted = function_.ops.size();
    const bool is_differentiated =
        std::ranges::any_of(op().outputs, has_gradient);
    if (is_differentiated) {
      for (const ir::ValueId result : op().outputs) JoinParts(result);
      Differentiate();
      has_begun = true;
    }
    if (!is_differentiated || op().type != ir::kIfOp) ReachOperands();
    FinishOperands();
    if (has_begun || function_.ops.size() > emitted) {
      forward_ops_.resize(function_.ops.size(), current_);
    }
  }
  builder_.SetOrigin(nullptr);
  for (const ir::ValueId source : sources_) {
    if (!has_gradient(source)) {
      Accumulate(source, Zeros(forward_.TypeOf(source)));
    }
  }
  forward_ops_.resize(function_.ops.size(), 0);
  primals_.resize(function_.values.size(), ir::kNoValue);
  return builder_.status();
}

void BackwardPass::Differentiate() {
  const auto needs = [&](ir::ValueId id) {
    return on_path_[id] && forward_.TypeOf(id).num_elements() > 0;
  };
  if (std::ranges::none_of(op().inputs, needs) ||
      std::ranges::none_of(op().outputs, needs)) {
    return;
  }
  if (op().type == ir::kIfOp) return DifferentiateIf();
  const OpDef* def = FindOp(op().type);
  if (def != nullptr && def->gradient) return def->gradient(*this);
  builder_.Fail(absl::UnimplementedError(
      absl::StrCat("the loss depends on a trainable weight through '",
                   op().type, "', which has no gradient")));
}

// Only the branch that was taken runs, so the other cannot leak a NaN.
void BackwardPass::DifferentiateIf() {
  ir::Op backward{
      .type = op().type, .inputs = op().inputs, .origin = op().origin};
  Positions operands;
  Positions results;
  std::vector<Reach> seeds;
  std::vector<TensorType> types;
  for (size_t at = 0; at < op().inputs.size(); ++at) {
    if (!Needs(at)) continue;
    operands.push_back(at);
    types.push_back(input(at).type());
  }
  for (size_t at = 0; at < op().outputs.size(); ++at) {
    const Reach reach = reached_[op().outputs[at]];
    if (reach == kNeverReached) continue;
    results.push_back(at);
    seeds.push_back(reach);
    backward.inputs.push_back(ResultGradient(at).id);
    if (IsConditional(reach)) backward.inputs.push_back(reach);
  }
  std::vector<BranchGradients> sides;
  for (const auto& branch : op().regions) {
    auto side = BackwardBranch(*branch, operands, results, seeds);
    if (!side.ok()) {
      builder_.Fail(side.status());
      return;
    }
    sides.push_back(*std::move(side));
  }
  // An operand's Reach is one more result, unless both sides always agree.
  const auto reach_of = [&](size_t operand) {
    return std::pair(sides[0].reached[operand], sides[1].reached[operand]);
  };
  absl::flat_hash_map<std::pair<Reach, Reach>, size_t> reach_results;
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto [first, second] = reach_of(i);
    if (first == second && !IsConditional(first)) continue;
    if (!reach_results.try_emplace(reach_of(i), types.size()).second) continue;
    types.push_back({DataType::kBool});
    OutputReach(sides[0].function, first);
    OutputReach(sides[1].function, second);
  }
  for (BranchGradients& side : sides) {
    RemoveDeadCode(side.function);
    backward.regions.push_back(
        std::make_shared<const ir::Function>(std::move(side.function)));
  }
  const ir::ValueIds found = function_.AddOp(std::move(backward), types);
  for (size_t i = 0; i < operands.size(); ++i) {
    Add(operands[i], {this, found[i]});
    const auto result = reach_results.find(reach_of(i));
    AddReach(op().inputs[operands[i]], result == reach_results.end()
                                           ? reach_of(i).first
                                           : found[result->second]);
  }
}

Reach BackwardPass::Either(Reach a, Reach b) {
  if (a == b || a == kAlwaysReached || b == kNeverReached) return a;
  if (b == kAlwaysReached || a == kNeverReached) return b;
  return builder_.Emit("or", {a, b});
}

Reach BackwardPass::AndAny(Reach reach, Term mask) {
  Ints axes(mask.rank());
  std::iota(axes.begin(), axes.end(), 0);
  const Reach any = ReduceTerm("reduce_max", mask, std::move(axes), false).id;
  return reach == kAlwaysReached ? any : builder_.Emit("and", {reach, any});
}

void BackwardPass::AddReach(ir::ValueId value, Reach reach) {
  if (on_path_[value]) reached_[value] = Either(reached_[value], reach);
}

// Also where the op's rule gives no gradient, as floor's: Paddle's give zeros.
void BackwardPass::ReachOperands() {
  Reach reach = kNeverReached;
  for (const ir::ValueId result : op().outputs) {
    reach = Either(reach, reached_[result]);
  }
  if (reach == kNeverReached) return;
  const bool assigns = op().type == "select" && attrs().Bool("assigns");
  for (size_t i = 0; i < op().inputs.size(); ++i) {
    AddReach(op().inputs[i],
             assigns && i == 1 ? AndAny(reach, input(0)) : reach);
  }
}

void BackwardPass::FinishOperands() {
  for (const ir::ValueId value : op().inputs) {
    const bool is_last = first_readers_[value] == current_;
    if (is_last || first_slices_[value] == current_) JoinParts(value);
    if (is_last && is_source_[value] && gradients_[value] == ir::kNoValue) {
      Accumulate(value, Zeros(forward_.TypeOf(value)));
    }
  }
}

Term BackwardPass::Read(ir::ValueId value) {
  if (is_repeated_.empty() || !is_repeated_[value]) return {this, value};
  if (const auto found = repeats_.find(value); found != repeats_.end()) {
    return {this, found->second};
  }
  const ir::Op& producer = forward_.ops[producers_[value]];
  std::vector<Term> operands;
  for (const ir::ValueId id : producer.inputs) operands.push_back(Read(id));
  const Term again = Emit(producer.type, operands, producer.attrs);
  repeats_[value] = again.id;
  return again;
}

Term BackwardPass::input(size_t index) { return Read(op().inputs[index]); }
Term BackwardPass::Result(size_t index) { return Read(op().outputs[index]); }

Term BackwardPass::ResultGradient(size_t index) {
  const ir::ValueId known = gradients_[op().outputs[index]];
  return known == ir::kNoValue ? Zeros(Result(index).type())
                               : Term{this, known};
}

bool BackwardPass::Needs(size_t input) const {
  const ir::ValueId value = op().inputs[input];
  return on_path_[value] && forward_.TypeOf(value).num_elements() > 0;
}

void BackwardPass::Add(size_t input, Term term) {
  if (!Needs(input)) return;
  const ir::ValueId value = op().inputs[input];
  const TensorType& type = forward_.TypeOf(value);
  term = CastTerm(SumToShape(term, type.shape), type.dtype);
  Accumulate(value, BroadcastTerm(term, type.shape));
}

void BackwardPass::AddPart(size_t input, int64_t axis, int64_t start,
                           Term term) {
  if (!Needs(input)) return;
  parts_[op().inputs[input]].push_back(
      {axis, start, start + builder_.Dim(term.id, axis), term});
}

void BackwardPass::Accumulate(ir::ValueId value, Term term) {
  if (!builder_.ok()) return;
  if (term.type() != forward_.TypeOf(value)) {
    builder_.Fail(absl::InternalError(
        absl::StrCat("its gradient is ", term.type().ToString(), ", not ",
                     forward_.TypeOf(value).ToString())));
    return;
  }
  const auto note = [&](Term noted) {
    primals_.resize(function_.values.size(), ir::kNoValue);
    if (noted.id >= std::ssize(forward_.values) &&
        primals_[noted.id] == ir::kNoValue) {
      primals_[noted.id] = value;
    }
    return noted.id;
  };
  note(term);
  ir::ValueId& total = gradients_[value];
  total = total == ir::kNoValue ? term.id : note(Term{this, total} + term);
}

// Parts that lie side by side become one concat.
void BackwardPass::JoinParts(ir::ValueId value) {
  auto node = parts_.extract(value);
  if (node.empty()) return;
  std::vector<Part>& parts = node.mapped();
  std::ranges::stable_sort(parts, {}, [](const Part& part) {
    return std::tuple(part.axis, part.start);
  });
  size_t first = 0;
  for (size_t end = 1; end <= parts.size(); ++end) {
    if (end < parts.size() && parts[end].axis == parts[first].axis &&
        parts[end].start >= parts[end - 1].end) {
      continue;
    }
    Accumulate(value,
               Joined(forward_.TypeOf(value),
                      absl::MakeSpan(parts).subspan(first, end - first)));
    first = end;
  }
}

// Unlike a pad, a concat may be split within its blocks, as the slices were.
Term BackwardPass::Joined(const TensorType& whole,
                          absl::Span<const Part> parts) {
  const int64_t axis = parts[0].axis;
  std::vector<Term> pieces;
  int64_t reached = 0;
  const auto fill_to = [&](int64_t start) {
    TensorType gap = whole;
    gap.shape[axis] = start - reached;
    if (start > reached) pieces.push_back(Zeros(gap));
  };
  for (const Part& part : parts) {
    fill_to(part.start);
    pieces.push_back(CastTerm(part.term, whole.dtype));
    reached = part.end;
  }
  fill_to(whole.shape[axis]);
  return Emit("concat", pieces, {{"axis", axis}});
}

Term BackwardPass::Zeros(const TensorType& type) {
  return BroadcastTerm(ConstantTerm(*this, Tensor::Full({type.dtype, {}}, 0)),
                       type.shape);
}

Term BackwardPass::Emit(std::string_view type, absl::Span<const Term> inputs,
                        ir::Attrs attrs) {
  ir::ValueIds ids;
  for (const Term term : inputs) ids.push_back(term.id);
  return {this, builder_.Emit(type, ids, std::move(attrs))};
}

std::vector<Term> BackwardPass::EmitMany(std::string_view type,
                                         absl::Span<const Term> inputs,
                                         ir::Attrs attrs, int count) {
  ir::ValueIds ids;
  for (const Term term : inputs) ids.push_back(term.id);
  std::vector<Term> results;
  for (const ir::ValueId id :
       builder_.EmitMany(type, ids, std::move(attrs), count)) {
    results.push_back({this, id});
  }
  return results;
}

const TensorType& BackwardPass::TypeOf(Term term) const {
  return builder_.TypeOf(term.id);
}

}  // namespace regatta::ops
