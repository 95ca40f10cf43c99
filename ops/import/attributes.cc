#include "ops/import/attributes.h"

#include <string>
#include <string_view>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "framework/attribute.h"

namespace regatta::ops::lowering {
namespace {

constexpr auto kHarmless = std::to_array<std::string_view>({
    // Bookkeeping.
    "struct_name",
    "op_role",
    "op_role_var",
    "op_namescope",
    "op_callstack",
    "stop_gradient",
    "persistable",
    "trainable",
    "origin_id",
    "inplace",
    "@ENABLE_CACHE_RUNTIME_CONTEXT@",
    "ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE",
    "fwd_recompute_id",  // The walker reads it.
    // Ops that differ between training and inference read this themselves.
    "is_test",
    // Which device and library to use.
    "place",
    "place_type",
    "op_device",
    "force_cpu",
    "use_cudnn",
    "use_mkldnn",
    "use_onednn",
    "use_addto",
    "exhaustive_search",
    "workspace_size_MB",
    "x_data_format",
    "y_data_format",
    "force_fp32_output",
    // Notes for Paddle's quantization passes, which float kernels do not read.
    "with_quant_attr",
    "skip_quant",
    "out_threshold",
    "use_quantizer",
    "mkldnn_data_type",
    "onednn_data_type",
    "quantization_type",
    "bit_length",
    "activation_bits",
    "weight_bits",
    "weight_threshold",
});

// Whether the value is `number`, or a list of nothing else.
bool IsAll(const Attribute& value, double number) {
  if (const auto* flag = value.get_if<bool>()) return *flag == (number != 0);
  if (const auto* text = value.get_if<std::string>()) return text->empty();
  if (const auto one = value.As<double>(); one.ok()) return *one == number;
  const auto list = value.As<std::vector<double>>();
  return list.ok() &&
         absl::c_all_of(*list, [&](double item) { return item == number; });
}

// The range that calibration saw in a slot, such as "Output0_threshold".
bool IsCalibration(std::string_view name) {
  return absl::ConsumeSuffix(&name, "_threshold") && !name.empty() &&
         absl::ascii_isdigit(name.back());
}

bool IsNeutral(std::string_view name, const Attribute& value) {
  if (name == "fuse_brelu_threshold") return IsAll(value, 6);
  if (name.starts_with("fuse_")) return IsAll(value, 0);
  if (name.starts_with("fused_")) return IsEmptyList(value);
  if (name.starts_with("Scale_") || name == "scale_x" || name == "scale_y" ||
      name == "scale_out" || name == "head_number") {
    return IsAll(value, 1);
  }
  if (name == "data_format") {
    const auto* format = value.get_if<std::string>();
    return format != nullptr && (*format == "AnyLayout" || *format == "NCHW");
  }
  return false;
}

}  // namespace

bool IsIgnorable(std::string_view name, const Attribute& value) {
  return absl::c_linear_search(kHarmless, name) || IsCalibration(name) ||
         IsNeutral(name, value);
}

bool IsList(const Attribute& value) {
  switch (value.type()) {
    case AttrType::kBools:
    case AttrType::kInts:
    case AttrType::kLongs:
    case AttrType::kFloats:
    case AttrType::kFloat64s:
    case AttrType::kScalars:
    case AttrType::kStrings:
      return true;
    default:
      return false;
  }
}

bool IsEmptyList(const Attribute& value) {
  const auto list = value.As<std::vector<double>>();
  return list.ok() && list->empty();
}

std::string DescribeValue(const Attribute& value) {
  if (const auto* flag = value.get_if<bool>()) return *flag ? "true" : "false";
  if (const auto* text = value.get_if<std::string>()) {
    return absl::StrCat("\"", *text, "\"");
  }
  if (const auto one = value.As<double>(); one.ok()) return absl::StrCat(*one);
  if (const auto list = value.As<std::vector<double>>(); list.ok()) {
    return absl::StrCat("[", absl::StrJoin(*list, ", "), "]");
  }
  return absl::StrCat("a value of type ", AttrTypeName(value.type()));
}

}  // namespace regatta::ops::lowering
