#include "ops/passes/hoist.h"

#include <algorithm>
#include <array>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "framework/base/status_macros.h"
#include "ir/core/control_flow.h"
#include "ops/defs/queries.h"
#include "ops/passes/builder.h"
#include "ops/passes/simplify.h"

namespace regatta::ops {
namespace {

bool CanFail(const ir::Function& function, const ir::Op& op) {
  return !op.regions.empty() || FailureOf(function, op) != Failure::kNone;
}

void NoteData(const ir::Op& op, std::vector<bool>& is_data) {
  const bool all_data = (op.inputs.empty() || !IsOfBatchNorm(op)) &&
                        std::ranges::all_of(op.inputs, [&](ir::ValueId id) {
                          return is_data[id];
                        });
  for (const ir::ValueId output : op.outputs) is_data[output] = all_data;
}

class Hoister {
 public:
  explicit Hoister(ir::Function& function)
      : function_(function),
        is_data_(FindDataValues(function)),
        builder_(function) {}

  absl::Status Run() {
    for (ir::Op& op : std::exchange(function_.ops, {})) {
      if (IsBranching(op)) Hoist(op);
      function_.ops.push_back(std::move(op));
    }
    return builder_.status();
  }

 private:
  void Hoist(ir::Op& branching) {
    std::array<ir::Function, 2> branches{*branching.regions[0],
                                         *branching.regions[1]};
    for (int side = 0; side < 2; ++side) {
      HoistBranch(branching, branches[side], branches[1 - side]);
    }
    for (int side = 0; side < 2; ++side) {
      branching.regions[side] =
          std::make_shared<ir::Function>(std::move(branches[side]));
    }
  }

  void HoistBranch(ir::Op& branching, ir::Function& branch,
                   ir::Function& other) {
    std::vector<ir::ValueId> outer(branch.values.size(), ir::kNoValue);
    for (size_t i = 0; i < branch.inputs.size(); ++i) {
      outer[branch.inputs[i].value] = branching.inputs[i];
    }
    const bool takes_sums = !is_data_[branching.inputs[0]];
    for (ir::Op& op : std::exchange(branch.ops, {})) {
      ir::Op copy = op;
      for (ir::ValueId& input : copy.inputs) input = outer[input];
      const bool is_free = std::ranges::count(copy.inputs, ir::kNoValue) == 0;
      const bool is_data =
          is_free && !IsOfBatchNorm(op) &&
          std::ranges::all_of(copy.inputs,
                              [&](ir::ValueId id) { return is_data_[id]; });
      // The gradient of a branch that is not taken must stay zero. Of the
      // regular ops, only a product needs a guard for that.
      const bool moves =
          is_data ? !CanFail(branch, op)
                  : is_free && takes_sums && PropertiesOf(op).is_regular;
      if (moves) {
        const size_t begin = function_.ops.size();
        const std::vector<TensorType> types = branch.TypesOf(op.outputs);
        const ir::ValueIds results =
            op.type == "mul" && IsFloat(types[0].dtype)
                ? ir::ValueIds{Product(copy, types)}
                : function_.AddOp(std::move(copy), types);
        is_data_.resize(function_.values.size());
        for (size_t i = begin; i < function_.ops.size(); ++i) {
          NoteData(function_.ops[i], is_data_);
        }
        for (size_t i = 0; i < results.size(); ++i) {
          outer[op.outputs[i]] = results[i];
        }
      }
      if (!moves || ConstantValue(op) != nullptr) {
        branch.ops.push_back(std::move(op));
        continue;
      }
      for (const ir::ValueId output : op.outputs) {
        branching.inputs.push_back(outer[output]);
        branch.inputs.push_back({"", output});
        other.inputs.push_back({"", other.AddValue(branch.TypeOf(output))});
      }
    }
  }

  // The op's result, with no gradient where a factor is not finite: a branch
  // that is not taken would multiply that factor by zero.
  ir::ValueId Product(const ir::Op& op, const std::vector<TensorType>& types) {
    builder_.SetOrigin(op.origin);
    const ir::ValueId product = function_.AddOp(op, types)[0];
    ir::ValueIds factors = op.inputs;
    ir::ValueId all_finite = ir::kNoValue;
    for (int side = 0; side < 2; ++side) {
      if (is_data_[op.inputs[1 - side]]) continue;
      ir::ValueId& factor = factors[side];
      const ir::ValueId finite = builder_.Emit(
          "less", {builder_.Emit("abs", {factor}),
                   builder_.ScalarLike(
                       factor, std::numeric_limits<double>::infinity())});
      const Tensor* known = builder_.ConstantValue(finite);
      if (known != nullptr && std::ranges::count(known->ToInts(), 0) == 0) {
        continue;
      }
      factor = builder_.Emit("select",
                             {finite, factor, builder_.ScalarLike(factor, 0)});
      all_finite = all_finite == ir::kNoValue
                       ? finite
                       : builder_.Emit("and", {all_finite, finite});
    }
    if (all_finite == ir::kNoValue) return product;
    return builder_.Emit("select", {all_finite, builder_.Emit("mul", factors),
                                    builder_.Emit("stop_gradient", {product})});
  }

  ir::Function& function_;
  std::vector<bool> is_data_;
  Builder builder_;
};

}  // namespace

bool IsBranching(const ir::Op& op) {
  return ir::IsControlFlow(op) && !ir::IsLoop(op);
}

bool IsOfBatchNorm(const ir::Op& op) {
  return op.origin != nullptr &&
         absl::StrContains(op.origin->op_type, "batch_norm");
}

std::vector<bool> FindDataValues(const ir::Function& function) {
  std::vector<bool> is_data(function.values.size());
  for (const ir::Binding& input : function.inputs) is_data[input.value] = true;
  for (const ir::Op& op : function.ops) NoteData(op, is_data);
  return is_data;
}

absl::Status HoistFromBranches(ir::Function& function) {
  if (std::ranges::none_of(function.ops, IsBranching)) {
    return absl::OkStatus();
  }
  REGATTA_RETURN_IF_ERROR(Hoister(function).Run());
  // This merges what both branches had, and drops the operands left unread.
  return Simplify(function);
}

}  // namespace regatta::ops
