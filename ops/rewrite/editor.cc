#include "ops/rewrite/editor.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <iterator>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "auto_parallel/partition/rank_program.h"
#include "framework/base/data_type.h"
#include "framework/base/half.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "ir/core/attrs.h"
#include "ir/core/function.h"
#include "ops/defs/op_def.h"
#include "ops/defs/registry.h"

namespace regatta::rewrite {
namespace {

// A collective is needed even if this rank reads nothing of it: its peers do.
void RemoveUnneededOps(ir::Function& function) {
  std::vector<bool> read(function.values.size());
  for (const ir::Binding& output : function.outputs) read[output.value] = true;
  std::vector<ir::Op> kept;
  for (ir::Op& op : std::views::reverse(function.ops)) {
    if (op.type == kReshardOp || !op.regions.empty() ||
        std::ranges::any_of(op.outputs,
                            [&](ir::ValueId v) -> bool { return read[v]; })) {
      for (const ir::ValueId input : op.inputs) read[input] = true;
      kept.push_back(std::move(op));
    }
  }
  std::ranges::reverse(kept);
  function.ops = std::move(kept);
}

}  // namespace

Editor::Editor(ir::Function& function, std::vector<bool>& is_weight,
               bool takes_halves)
    : function_(function),
      is_weight_(is_weight),
      takes_halves_(takes_halves),
      producers_(function.Producers()),
      readers_(function.values.size()),
      taken_(function.ops.size()),
      replacements_(function.ops.size()) {
  for (const ir::Op& op : function.ops) {
    for (const ir::ValueId input : op.inputs) readers_[input].push_back(&op);
  }
  for (const ir::Binding& output : function.outputs) {
    readers_[output.value].push_back(nullptr);
  }
}

bool Editor::Takes(DataType dtype) const {
  return dtype == DataType::kFloat32 || (takes_halves_ && IsHalf(dtype));
}

bool Editor::IsCandidate(const ir::Op& op) const {
  const auto has_elements = [&](ir::ValueId value) {
    return function_.TypeOf(value).num_elements() > 0;
  };
  return op.outputs.size() == 1 && !IsWeight(op.outputs[0]) &&
         Takes(function_.TypeOf(op.outputs[0]).dtype) &&
         has_elements(op.outputs[0]) &&
         std::ranges::all_of(op.inputs, has_elements);
}

const ir::Op* Editor::ProducerOf(ir::ValueId value) const {
  if (value >= std::ssize(producers_) || producers_[value] < 0) return nullptr;
  return &function_.ops[producers_[value]];
}

absl::Span<const ir::Op* const> Editor::ReadersOf(ir::ValueId value) const {
  return readers_[value];
}

const ir::Op* Editor::SoleReaderOf(ir::ValueId value) const {
  const auto& readers = readers_[value];
  if (readers.size() != 1 || readers[0] == nullptr) return nullptr;
  return IsTaken(*readers[0]) ? nullptr : readers[0];
}

std::optional<double> Editor::ScalarOf(ir::ValueId value) const {
  const ir::Op* op = ProducerOf(value);
  if (op != nullptr && op->type == "broadcast") op = ProducerOf(op->inputs[0]);
  if (op == nullptr || op->type != "constant") return std::nullopt;
  const Tensor& constant = op->attrs.Literal("value");
  if (!Takes(constant.dtype()) || constant.num_elements() == 0)
    return std::nullopt;
  const std::vector<double> all = constant.ToDoubles();
  if (std::ranges::adjacent_find(all, std::not_equal_to()) != all.end()) {
    return std::nullopt;
  }
  return all[0];
}

void Editor::Replace(const ir::Op& op, const ir::Op& source) {
  Absorb(op);
  place_ = IndexOf(op);
  source_ = &source;
}

void Editor::Absorb(const ir::Op& op) { taken_[IndexOf(op)] = true; }

bool Editor::IsTaken(const ir::Op& op) const { return taken_[IndexOf(op)]; }

ir::ValueId Editor::Emit(std::string_view type, ir::ValueIds inputs,
                         ir::Attrs attrs) {
  const auto inferred =
      ops::FindOp(type)->infer(function_.TypesOf(inputs), attrs);
  if (!inferred.ok()) {
    status_.Update(absl::InternalError(
        absl::StrCat("rewriting ", ir::DescribeOp(*source_), " made a bad ",
                     type, ": ", inferred.status().message())));
  }
  return EmitTyped(type, std::move(inputs), std::move(attrs),
                   inferred.ok() ? inferred->front() : TensorType{});
}

ir::ValueId Editor::EmitTyped(std::string_view type, ir::ValueIds inputs,
                              ir::Attrs attrs, TensorType result) {
  const ir::ValueId value = function_.AddValue(std::move(result));
  is_weight_.push_back(std::ranges::all_of(
      inputs, [&](ir::ValueId input) { return IsWeight(input); }));
  Define(value, type, std::move(inputs), std::move(attrs));
  return value;
}

void Editor::Define(ir::ValueId result, std::string_view type,
                    ir::ValueIds inputs, ir::Attrs attrs) {
  replacements_[place_].push_back({std::string(type),
                                   std::move(inputs),
                                   {result},
                                   std::move(attrs),
                                   source_->origin});
}

void Editor::DefineReshaped(ir::ValueId result, const Shape& shape,
                            std::string_view type, ir::ValueIds inputs,
                            ir::Attrs attrs) {
  const TensorType wanted = TypeOf(result);
  if (shape == wanted.shape) {
    Define(result, type, std::move(inputs), std::move(attrs));
    return;
  }
  const ir::ValueId value = EmitTyped(type, std::move(inputs), std::move(attrs),
                                      {wanted.dtype, shape});
  Define(result, "reshape", {value}, {{"shape", wanted.shape}});
}

ir::ValueId Editor::Scalar(float value, DataType dtype) {
  return Emit("constant", {}, {{"value", Tensor::Full({dtype, {}}, value)}});
}

ir::ValueId Editor::Reshape(ir::ValueId value, const Shape& shape) {
  if (function_.TypeOf(value).shape == shape) return value;
  return Emit("reshape", {value}, {{"shape", shape}});
}

absl::Status Editor::Commit() {
  std::vector<ir::Op> ops;
  for (size_t i = 0; i < function_.ops.size(); ++i) {
    if (replacements_[i].empty()) ops.push_back(std::move(function_.ops[i]));
    std::ranges::move(replacements_[i], std::back_inserter(ops));
  }
  function_.ops = std::move(ops);
  RemoveUnneededOps(function_);
  return status_;
}

}  // namespace regatta::rewrite
