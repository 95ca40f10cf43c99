#include "auto_parallel/propagate/plan.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "auto_parallel/layout/layout_text.h"
#include "ops/defs/op_def.h"
#include "ops/defs/queries.h"
#include "ops/defs/registry.h"

namespace regatta {
namespace {

// Stands for an op in a hash map, by all that its signature depends on.
struct OpKey {
  const ir::Function* function;
  const ir::Op* op;

  // A constant's contents can be large, and do not matter to its split.
  bool HasAttrs() const { return ops::ConstantValue(*op) == nullptr; }

  bool operator==(const OpKey& other) const {
    const auto same_type = [&](ir::ValueId a, ir::ValueId b) {
      return function->TypeOf(a) == function->TypeOf(b);
    };
    return op->type == other.op->type &&
           std::ranges::equal(op->inputs, other.op->inputs, same_type) &&
           std::ranges::equal(op->outputs, other.op->outputs, same_type) &&
           (!HasAttrs() || op->attrs == other.op->attrs);
  }

  template <typename H>
  friend H AbslHashValue(H hash, const OpKey& key) {
    for (const ir::ValueIds* values : {&key.op->inputs, &key.op->outputs}) {
      for (ir::ValueId value : *values) {
        hash = H::combine(std::move(hash), key.function->TypeOf(value));
      }
    }
    return H::combine(std::move(hash), key.op->type,
                      key.HasAttrs() ? key.op->attrs.Hash() : 0);
  }
};

std::vector<ops::TensorFactors> WholeTensors(ops::Types types,
                                             ops::Signature& signature) {
  std::vector<ops::TensorFactors> tensors;
  for (const TensorType& type : types) {
    ops::TensorFactors& tensor = tensors.emplace_back();
    for (int64_t size : type.shape) {
      tensor.push_back({signature.AddFactor(size, ops::FactorKind::kWhole)});
    }
  }
  return tensors;
}

ops::Signature SignatureFor(const ir::Function& function, const ir::Op& op) {
  const std::vector<TensorType> inputs = function.TypesOf(op.inputs);
  const std::vector<TensorType> outputs = function.TypesOf(op.outputs);
  const ops::OpDef* def = ops::FindOp(op.type);
  if (def != nullptr && def->signature) {
    return def->signature({inputs, outputs, op.attrs});
  }
  ops::Signature replicated;
  replicated.operands = WholeTensors(inputs, replicated);
  replicated.results = WholeTensors(outputs, replicated);
  return replicated;
}

}  // namespace

LayoutId LayoutTable::Add(const Layout& layout) {
  const auto [entry, is_new] = ids_.try_emplace(layout, size());
  if (is_new) layouts_.push_back(layout);
  return entry->second;
}

Plan::Plan(const ir::Function& function, ProcessMesh mesh)
    : mesh(std::move(mesh)), value_layouts(function.values.size(), kNoLayout) {
  for (const auto* sources : {&function.inputs, &function.parameters}) {
    for (const ir::Binding& source : *sources) {
      value_layouts[source.value] =
          layouts.Add(Layout::Replicated(function.TypeOf(source.value).shape));
    }
  }
  absl::flat_hash_map<OpKey, int> replicated_splits;
  op_splits.reserve(function.ops.size());
  for (const ir::Op& op : function.ops) {
    const auto [entry, is_new] =
        replicated_splits.try_emplace({&function, &op});
    if (is_new) {
      signatures.push_back(SignatureFor(function, op));
      entry->second = AddSplit(static_cast<int>(signatures.size()) - 1,
                               ReplicatedAssignment(signatures.back()));
    }
    op_splits.push_back(entry->second);
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      value_layouts[op.outputs[i]] = splits[entry->second].results[i];
    }
  }
}

int Plan::AddSplit(int signature, Assignment assignment) {
  const ops::Signature& factors = signatures[signature];
  OpSplit& split = splits.emplace_back(signature, std::move(assignment));
  for (int i = 0; i < std::ssize(factors.operands); ++i) {
    split.operands.push_back(
        layouts.Add(OperandLayout(factors, split.assignment, i)));
  }
  for (int i = 0; i < std::ssize(factors.results); ++i) {
    split.results.push_back(
        layouts.Add(ResultLayout(factors, split.assignment, i)));
  }
  return static_cast<int>(splits.size()) - 1;
}

uint32_t Plan::Fingerprint() const {
  std::string text = mesh.ToString();
  for (LayoutId id = 0; id < layouts.size(); ++id) {
    text += LayoutToString(layouts[id], mesh);
  }
  for (int split : op_splits) {
    absl::StrAppend(&text, absl::StrJoin(splits[split].operands, ","), ";");
  }
  text += absl::StrJoin(value_layouts, ",");
  for (const auto& [op, plans] : regions) {
    for (const Plan& region : plans)
      absl::StrAppend(&text, ";", region.Fingerprint());
  }
  return static_cast<uint32_t>(absl::ComputeCrc32c(text));
}

}  // namespace regatta
