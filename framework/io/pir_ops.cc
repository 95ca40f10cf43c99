#include "framework/io/pir_ops.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace regatta {
namespace {

constexpr std::pair<std::string_view, std::string_view> kDialects[] = {
    {"0.", "builtin."},   {"1.", "pd_op."},   {"2.", "cf."},
    {"3.", "custom_op."}, {"4.", "dist_op."},
};

struct AddedAttribute {
  int64_t version;
  std::string_view op_type;
  std::string_view name;
  Scalar value;
};

constexpr AddedAttribute kAddedAttributes[] = {
    {3, "pd_op.repeat_interleave", "output_size", int64_t{-1}},
    {3, "pd_op.repeat_interleave_with_tensor_index", "output_size",
     int64_t{-1}},
    {4, "pd_op.moe_permute", "using_ue8m0_scale", false},
    {4, "pd_op.moe_permute", "return_expert_indices", false},
    {4, "pd_op.moe_permute", "override_buffer_size", int64_t{-1}},
    {4, "pd_op.moe_unpermute", "using_ue8m0_scale", false},
    {4, "pd_op.moe_unpermute", "using_weighted_combine", false},
};

struct InPlacePair {
  std::string_view op_type;
  size_t result;
  size_t operand;
};

// Every other op whose type ends in `_` has result 0 overwrite operand 0.
constexpr InPlacePair kUnusualInPlaceOps[] = {
    {"pd_op.array_pop", 0, 0},
    {"pd_op.assign_out_", 0, 1},
    {"pd_op.batch_norm_", 1, 1},
    {"pd_op.batch_norm_", 2, 2},
    {"pd_op.fake_quantize_dequantize_moving_average_abs_max_", 1, 1},
    {"pd_op.fake_quantize_moving_average_abs_max_", 1, 1},
    {"pd_op.fake_quantize_range_abs_max_", 1, 1},
    {"pd_op.rnn_", 1, 4},
    {"pd_op.sync_batch_norm_", 1, 1},
    {"pd_op.sync_batch_norm_", 2, 2},
    {"pd_op.where_", 0, 1},
};

}  // namespace

std::string ExpandPirOpType(std::string_view short_type) {
  for (const auto& [number, dialect] : kDialects) {
    if (short_type.starts_with(number)) {
      return absl::StrCat(dialect, short_type.substr(number.size()));
    }
  }
  return std::string(short_type);
}

void PatchPirOp(int64_t version, OpDesc& op) {
  for (const AddedAttribute& added : kAddedAttributes) {
    if (version < added.version && op.type() == added.op_type &&
        !op.HasAttr(added.name)) {
      op.SetAttr(added.name, added.value);
    }
  }
}

std::optional<size_t> OverwrittenOperand(const OpDesc& op, size_t result) {
  bool is_unusual = false;
  for (const InPlacePair& pair : kUnusualInPlaceOps) {
    if (pair.op_type != op.type()) continue;
    is_unusual = true;
    // They overwrite statistics and random state, but only when training.
    if (pair.result == result && !op.Attr<bool>("is_test").value_or(false)) {
      return pair.operand;
    }
  }
  // `detach` shares its operand's memory, but writes nothing.
  if (!is_unusual && result == 0 && op.type().ends_with('_') &&
      op.type() != "pd_op.share_data_") {
    return 0;
  }
  return std::nullopt;
}

}  // namespace regatta
