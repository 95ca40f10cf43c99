#include "auto_parallel/cost/op_kinds.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "ops/defs/flops.h"

namespace regatta::cost {
namespace {

struct Entry {
  OpKind kind = OpKind::kOther;
  double operations = 8;
};
using Table = absl::flat_hash_map<std::string_view, Entry>;

// The counts are about those of the vector instructions that each op takes.
Table MakeTable() {
  Table table;
  const auto add = [&](OpKind kind, double operations,
                       std::initializer_list<std::string_view> types) {
    for (const std::string_view type : types) table[type] = {kind, operations};
  };
  add(OpKind::kConstant, 0, {"constant"});
  add(OpKind::kAlias, 0, {"reshape", "stop_gradient"});
  add(OpKind::kView, 0, {"broadcast", "slice", "transpose"});
  add(OpKind::kElementwise, 1,
      {"abs",    "add",    "and",  "cast",       "ceil", "equal",
       "floor",  "is_nan", "less", "less_equal", "max",  "min",
       "mul",    "neg",    "not",  "or",         "relu", "round",
       "select", "sign",   "sub",  "trunc",      "xor"});
  add(OpKind::kElementwise, 2, {"batch_norm"});
  add(OpKind::kElementwise, 6, {"div", "floor_div", "mod", "rsqrt", "sqrt"});
  add(OpKind::kElementwise, 16,
      {"cos", "exp", "expm1", "log", "log1p", "random_uniform", "sin"});
  add(OpKind::kElementwise, 24,
      {"acos", "asin", "atan", "atan2", "erf", "pow", "sigmoid", "tan",
       "tanh"});
  add(OpKind::kElementwise, 40, {"gelu"});
  add(OpKind::kReduction, 2,
      {"reduce_max", "reduce_min", "reduce_prod", "reduce_sum"});
  add(OpKind::kGather, 1, {"gather", "gather_elements"});
  add(OpKind::kJoin, 1, {"concat", "pad"});
  add(OpKind::kOther, 1, {"gather_grad", "gather_elements_grad"});
  add(OpKind::kOther, 4, {"softmax_grad"});
  add(OpKind::kOther, 16, {"softmax"});
  // The host does this one, by the reference kernels.
  add(OpKind::kOther, 400, {"combine_microbatches"});
  return table;
}

Entry EntryOf(const ir::Op& op) {
  static const absl::NoDestructor<Table> table(MakeTable());
  if (const auto found = table->find(op.type); found != table->end()) {
    return found->second;
  }
  return ops::HasFlops(op) ? Entry{OpKind::kProduct, 0} : Entry();
}

}  // namespace

OpKind KindOf(const ir::Op& op) { return EntryOf(op).kind; }

double OperationsPerElement(const ir::Function& function, const ir::Op& op) {
  if (op.type == "transpose" && !op.attrs.IntList("perm").empty()) {
    // One that moves the last dimension has to move single elements.
    const int last = function.TypeOf(op.inputs[0]).rank() - 1;
    return op.attrs.IntList("perm").back() == last ? 0 : 8;
  }
  return EntryOf(op).operations;
}

bool IsConvolution(const ir::Op& op) {
  return op.type == "conv" || op.type == "conv_transpose" ||
         op.type == "conv_weight_grad";
}

bool UsesWinograd(const ir::Function& function, const ir::Op& op) {
  if (!IsConvolution(op) || op.attrs.Int("groups") != 1) return false;
  const bool gives_weight = op.type == "conv_weight_grad";
  const Shape& weight =
      function.TypeOf(gives_weight ? op.outputs[0] : op.inputs[1]).shape;
  const Shape& result =
      function.TypeOf(gives_weight ? op.inputs[1] : op.outputs[0]).shape;
  const auto is_deep = [](int64_t size) { return size >= 16 && size % 8 == 0; };
  return weight.size() == 4 && weight[2] == 3 && weight[3] == 3 &&
         is_deep(weight[0]) && is_deep(weight[1]) &&
         op.attrs.IntList("strides") == Ints{1, 1} &&
         op.attrs.IntList("dilations") == Ints{1, 1} &&
         result[0] * result[2] * result[3] >= 150;
}

ir::OpTraits FusionTraitsOf(OpKind kind, const ir::Function& function,
                            const ir::Op& op) {
  if (kind == OpKind::kConstant || kind >= OpKind::kProduct) return {};
  ir::OpTraits traits{kind == OpKind::kAlias  ? ir::Role::kAlias
                      : kind == OpKind::kView ? ir::Role::kView
                      : kind == OpKind::kJoin ? ir::Role::kRoot
                                              : ir::Role::kCompute};
  const int64_t written = function.TypeOf(op.outputs[0]).num_elements();
  for (const ir::ValueId input : op.inputs) {
    const int64_t read = function.TypeOf(input).num_elements();
    traits.reads.push_back(
        read < written && kind != OpKind::kJoin   ? ir::Read::kRepeatedly
        : read > written && kind == OpKind::kView ? ir::Read::kSomeOnce
                                                  : ir::Read::kEachOnce);
  }
  if (kind == OpKind::kGather) traits.reads[0] = ir::Read::kFromMemory;
  return traits;
}

}  // namespace regatta::cost
