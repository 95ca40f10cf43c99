#include "ops/import/class_scores.h"

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <vector>

#include "absl/algorithm/container.h"
#include "ir/core/control_flow.h"

namespace regatta::ops::lowering {
namespace {

using Axis = std::optional<int64_t>;

enum class Form : uint8_t {
  kOther,
  kNeutral,  // No float input or weight reaches it.
  kSoftmax,
  kLogSoftmax,
  kMixed,
};

struct Facts {
  bool has_logits() const {
    return form == Form::kSoftmax || form == Form::kLogSoftmax;
  }

  Form form = Form::kOther;
  Axis axis;
  bool depends_on_data = false;
  ir::ValueId logits = ir::kNoValue;  // Only of the softmax's own result.
};

// Whether `op` only selects and rearranges the elements of its float operands.
bool Moves(const ir::Op& op) {
  constexpr std::string_view kTypes[] = {
      "reshape", "transpose", "slice",        "gather",
      "concat",  "broadcast", "stop_gradient"};
  return absl::c_linear_search(kTypes, op.type);
}

Axis AxisAfterReshape(IntSpan from, int64_t axis, IntSpan to) {
  const int64_t stride = NumElements(from.subspan(axis + 1));
  for (size_t i = 0; i < to.size(); ++i) {
    if (to[i] == from[axis] && NumElements(to.subspan(i + 1)) == stride) {
      return i;
    }
  }
  return std::nullopt;
}

// Where `axis` of an operand of shape `from` is in the result, of shape `to`.
Axis AxisAfter(const ir::Op& op, IntSpan from, int64_t axis, IntSpan to) {
  const int64_t added = std::ssize(to) - std::ssize(from);
  if (op.type == "reshape") return AxisAfterReshape(from, axis, to);
  if (op.type == "transpose") {
    const Ints& perm = op.attrs.IntList("perm");
    return absl::c_find(perm, axis) - perm.begin();
  }
  if (op.type == "gather") {
    const int64_t along = op.attrs.Int("axis");
    if (axis == along) return std::nullopt;
    return axis < along ? axis : axis + added;
  }
  if (op.type.starts_with("reduce_")) {
    const Ints& axes = op.attrs.IntList("axes");
    if (absl::c_linear_search(axes, axis)) return std::nullopt;
    if (added == 0) return axis;
    return axis - absl::c_count_if(axes, [&](int64_t a) { return a < axis; });
  }
  // Operands broadcast from the right.
  return added >= 0 ? Axis(axis + added) : std::nullopt;
}

// Finds the facts of each value of a function.
class Tracer {
 public:
  explicit Tracer(const ir::Function& function)
      : function_(function),
        producers_(function.Producers()),
        facts_(function.values.size()) {
    for (const ir::Binding& input : function.inputs) {
      facts_[input.value].depends_on_data = true;
    }
    for (const ir::Op& op : function.ops) {
      const bool depends_on_data = absl::c_any_of(
          op.inputs,
          [&](ir::ValueId id) { return facts_[id].depends_on_data; });
      for (const ir::ValueId id : op.outputs) {
        Facts& facts = facts_[id];
        if (op.outputs.size() == 1 && op.regions.empty()) facts = OfResult(op);
        facts.depends_on_data = depends_on_data;
      }
      if (op.type == ir::kIfOp) TraceBranches(op);
    }
  }

  const Facts& facts(ir::ValueId id) const { return facts_[id]; }

 private:
  const Shape& ShapeOf(ir::ValueId id) const {
    return function_.TypeOf(id).shape;
  }

  const ir::Op* Producer(ir::ValueId id, std::string_view type) const {
    const int index = producers_[id];
    return index >= 0 && function_.ops[index].type == type
               ? &function_.ops[index]
               : nullptr;
  }

  bool IsAll(ir::ValueId id, double number) const {
    const ir::Op* constant = Producer(id, "constant");
    return constant != nullptr &&
           absl::c_all_of(constant->attrs.Literal("value").ToDoubles(),
                          [&](double each) { return each == number; });
  }

  // The axis, if `id` is the sum of exp(`logits`) along one that it keeps.
  Axis SumsPowersOf(ir::ValueId id, ir::ValueId logits) const {
    const ir::Op* sum = Producer(id, "reduce_sum");
    const ir::Op* exp = sum ? Producer(sum->inputs[0], "exp") : nullptr;
    if (exp == nullptr || exp->inputs[0] != logits ||
        !sum->attrs.Bool("keep_dims") ||
        sum->attrs.IntList("axes").size() != 1) {
      return std::nullopt;
    }
    return sum->attrs.IntList("axes")[0];
  }

  // A softmax may also be written out, as a log-softmax always is.
  std::optional<Facts> AsSoftmax(const ir::Op& op) const {
    Facts facts{.form = Form::kSoftmax};
    if (op.type == "softmax") {
      facts.logits = op.inputs[0];
      facts.axis = op.attrs.Int("axis");
    } else if (op.type == "div" && Producer(op.inputs[0], "exp")) {
      facts.logits = Producer(op.inputs[0], "exp")->inputs[0];
      facts.axis = SumsPowersOf(op.inputs[1], facts.logits);
    } else if (op.type == "sub" && Producer(op.inputs[1], "log")) {
      facts.form = Form::kLogSoftmax;
      facts.logits = op.inputs[0];
      facts.axis =
          SumsPowersOf(Producer(op.inputs[1], "log")->inputs[0], facts.logits);
    }
    return facts.axis ? std::optional(facts) : std::nullopt;
  }

  // Whether `op` gives its first operand's values, each in its place.
  bool KeepsValues(const ir::Op& op) const {
    if (ShapeOf(op.inputs[0]) != ShapeOf(op.outputs[0])) return false;
    if (op.type == "mul" || op.type == "div") return IsAll(op.inputs[1], 1);
    if (op.type == "add" || op.type == "sub") return IsAll(op.inputs[1], 0);
    return op.type == "cast";
  }

  // The form of a result whose float operands all have the form `given`.
  Form FormAfter(const ir::Op& op, Form given, bool keeps_classes) const {
    const bool is_log = op.type == "log" || op.type == "log1p";
    if (keeps_classes && given == Form::kSoftmax && op.type == "log") {
      return Form::kLogSoftmax;
    }
    if (keeps_classes && given == Form::kLogSoftmax && op.type == "exp") {
      return Form::kSoftmax;
    }
    if (given == Form::kNeutral) return given;
    if (keeps_classes && (Moves(op) || KeepsValues(op))) return given;
    // Logarithms of probabilities are logits.
    return (given == Form::kSoftmax || given == Form::kMixed) && !is_log
               ? Form::kMixed
               : Form::kOther;
  }

  Facts OfResult(const ir::Op& op) const {
    if (!IsFloat(function_.TypeOf(op.outputs[0]).dtype)) {
      return {Form::kNeutral};
    }
    if (const std::optional<Facts> softmax = AsSoftmax(op)) return *softmax;
    const Shape& shape = ShapeOf(op.outputs[0]);
    Form form = Form::kNeutral;
    std::vector<int64_t> axes;
    bool keeps_classes = true;
    for (const ir::ValueId id : op.inputs) {
      const Facts& given = facts_[id];
      if (!IsFloat(function_.TypeOf(id).dtype)) continue;
      if (given.form == Form::kNeutral) {
        keeps_classes &= !Moves(op);
        continue;
      }
      form = Join(form, given.form);
      const Axis axis = given.axis
                            ? AxisAfter(op, ShapeOf(id), *given.axis, shape)
                            : std::nullopt;
      if (axis) axes.push_back(*axis);
      keeps_classes &= axis && shape[*axis] == ShapeOf(id)[*given.axis];
    }
    Axis axis;
    if (!axes.empty() &&
        std::ranges::count(axes, axes[0]) == std::ssize(axes)) {
      axis = axes[0];
    }
    form = FormAfter(op, form, keeps_classes && axis);
    if (op.type == "conv" || op.type == "conv_transpose") return {form, 1};
    if (op.type != "matmul") return {form, axis};
    if (facts_[op.inputs[1]].depends_on_data || shape.empty()) return {form};
    return {form, std::ssize(shape) - 1};
  }

  static Form Join(Form a, Form b) {
    if (a == Form::kNeutral || a == b) return b;
    const auto is_probable = [](Form form) {
      return form == Form::kSoftmax || form == Form::kMixed;
    };
    return is_probable(a) && is_probable(b) ? Form::kMixed : Form::kOther;
  }

  // Logits stay inside a branch, so its softmax cannot be undone.
  void TraceBranches(const ir::Op& op) {
    for (const auto& branch : op.regions) {
      const Tracer inside(*branch);
      for (size_t i = 0; i < op.outputs.size(); ++i) {
        const Facts& given = inside.facts(branch->outputs[i].value);
        if (given.form != Form::kSoftmax && given.form != Form::kMixed)
          continue;
        facts_[op.outputs[i]].form = Form::kMixed;
        facts_[op.outputs[i]].axis = given.axis;
      }
    }
  }

  const ir::Function& function_;
  const std::vector<int> producers_;
  std::vector<Facts> facts_;
};

// Does to the logits all that was done to move their softmax.
Value Replay(const ir::Function& function, const Tracer& tracer, Value output) {
  std::vector<bool> is_needed(function.values.size());
  is_needed[output.id()] = true;
  std::vector<ir::Op> ops;  // Last first.
  for (auto op = function.ops.rbegin(); op != function.ops.rend(); ++op) {
    if (op->outputs.empty() || !is_needed[op->outputs[0]]) continue;
    ops.push_back(*op);
    if (tracer.facts(op->outputs[0]).logits != ir::kNoValue) continue;
    for (const ir::ValueId id : op->inputs) {
      if (tracer.facts(id).has_logits()) is_needed[id] = true;
    }
  }
  ValueBuilder& builder = output.builder();
  // Narrow probabilities are no reason to round the logits.
  const DataType dtype = std::max(output.dtype(), DataType::kFloat32);
  std::vector<ir::ValueId> logits(function.values.size());
  for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
    builder.SetOrigin(op->origin);
    const ir::ValueId result = op->outputs[0];
    for (ir::ValueId& id : op->inputs) {
      if (is_needed[id]) id = logits[id];
    }
    if (const ir::ValueId own = tracer.facts(result).logits;
        own != ir::kNoValue) {
      logits[result] = Cast({builder, own}, dtype).id();
    } else {
      logits[result] = Moves(*op)
                           ? builder.Emit(op->type, op->inputs, op->attrs)
                           : op->inputs[0];
    }
  }
  builder.SetOrigin(nullptr);
  return {builder, logits[output.id()]};
}

}  // namespace

ClassScores TraceClassScores(const ir::Function& function, Value output) {
  const Tracer tracer(function);
  const Facts& facts = tracer.facts(output.id());
  ClassScores scores{.mixes_softmaxes = facts.form == Form::kMixed,
                     .axis = facts.axis};
  if (facts.has_logits()) scores.logits = Replay(function, tracer, output);
  return scores;
}

}  // namespace regatta::ops::lowering
