#include "ops/import/paddle_op.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "framework/attribute.h"
#include "framework/base/data_type.h"
#include "framework/base/half.h"
#include "framework/base/shape.h"
#include "framework/base/status_macros.h"
#include "framework/base/tensor.h"
#include "framework/op_desc.h"
#include "ops/import/arguments.h"
#include "ops/import/attributes.h"
#include "ops/import/lowering.h"
#include "ops/import/selected_rows.h"
#include "ops/import/value.h"
#include "ops/import/walker.h"

namespace regatta::ops::lowering {
namespace {

// A bound past an integer type's range means its last value, as in `clip`.
int64_t ToInteger(double number, DataType dtype) {
  if (std::isnan(number)) return 0;
  if (dtype == DataType::kInt32) {
    return static_cast<int64_t>(std::clamp(number, -0x1p31, 0x1p31 - 1));
  }
  if (number >= 0x1p63) return std::numeric_limits<int64_t>::max();
  return static_cast<int64_t>(std::max(number, -0x1p63));
}

}  // namespace

PaddleOp::PaddleOp(Walker& walker, const OpDesc& desc, const Form& form)
    : walker_(walker), desc_(desc), form_(form), arguments_(desc, form) {}

ValueBuilder& PaddleOp::builder() const { return walker_.builder(); }

Value PaddleOp::Widen(Value value) {
  // Their sums, squares or epsilons do not fit a half. Paddle's kernels also
  // compute them in float32, and take float32 scales and statistics.
  constexpr std::string_view kWideOps[] = {"batch_norm",
                                           "sync_batch_norm",
                                           "rms_norm",
                                           "instance_norm",
                                           "group_norm",
                                           "norm",
                                           "lrn",
                                           "mean",
                                           "reduce_mean",
                                           "mean_all",
                                           "logsumexp",
                                           "log_softmax",
                                           "var",
                                           "variance",
                                           "std",
                                           "p_norm",
                                           "frobenius_norm",
                                           "dist",
                                           "cross_entropy_with_softmax",
                                           "softmax_with_cross_entropy",
                                           "nll_loss",
                                           "kldiv_loss",
                                           "sigmoid_cross_entropy_with_logits"};
  if (!IsHalf(value.dtype()) || std::ranges::count(kWideOps, form_.type) == 0) {
    return value;
  }
  widened_from_ = value.dtype();
  return Cast(value, DataType::kFloat32);
}

Values PaddleOp::Read(const Argument& argument) {
  Values values;
  const auto read = [&](const std::string& var) {
    const Values* held = walker_.Find(var);
    if (held != nullptr) {
      for (const Value value : *held) builder().selected().NoteRead(value.id());
      for (const Value value : *held) values.push_back(Widen(value));
    } else if (!walker_.IsArray(var)) {
      builder().Fail(NoValueError(var));
    }
  };
  for (const std::string& var : argument.vars) read(var);
  if (argument.attribute == nullptr) return values;
  if (const auto* one = argument.attribute->get_if<VarRef>()) read(one->name);
  if (const auto* many = argument.attribute->get_if<std::vector<VarRef>>()) {
    for (const VarRef& var : *many) read(var.name);
  }
  return values;
}

std::vector<Tensor> PaddleOp::ReadConstants(const Argument& argument) {
  constexpr int64_t kMaxListSize = 1 << 20;
  std::vector<Tensor> constants;
  int64_t size = 0;
  for (const Value value : Read(argument)) {
    size += NumElements(value.shape());
    if (size > kMaxListSize) {
      builder().Fail(absl::StrCat("'", argument.name,
                                  "' has more elements than the limit of ",
                                  kMaxListSize));
      break;
    }
    constants.push_back(walker_.Demand(
        value,
        absl::StrCat("item ", constants.size(), " of '", argument.name, "'")));
  }
  return constants;
}

template <typename T>
T PaddleOp::Convert(const Argument& argument) {
  if (argument.attribute == nullptr) {
    builder().Fail(absl::StrCat("'", argument.name, "' must be an attribute"));
    return T();
  }
  absl::StatusOr<T> converted = argument.attribute->As<T>();
  if (converted.ok()) return *std::move(converted);
  builder().Fail(Annotate(converted.status(),
                          absl::StrCat("attribute '", argument.name, "'")));
  return T();
}

bool PaddleOp::Has(std::string_view name) {
  return arguments_.Find(name).exists();
}

bool PaddleOp::IsTensor(std::string_view name) {
  return arguments_.Find(name).is_tensor();
}

void PaddleOp::Ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) arguments_.Find(name);
}

Value PaddleOp::Input(std::string_view name) {
  const Values values = Inputs(name);
  if (values.size() == 1) return values[0];
  return {builder(), builder().Fail(absl::StrCat("input '", name,
                                                 "' must be one tensor"))};
}

std::optional<Value> PaddleOp::OptionalInput(std::string_view name) {
  if (!IsTensor(name)) return std::nullopt;
  return Input(name);
}

Values PaddleOp::Inputs(std::string_view name) {
  Values values = Read(arguments_.Find(name));
  if (values.empty()) {
    values.emplace_back(builder(), builder().Fail(absl::StrCat(
                                       "input '", name, "' is missing")));
  }
  return values;
}

Values PaddleOp::List(std::string_view name) {
  return Read(arguments_.Find(name));
}

Values PaddleOp::AllInputs() {
  Values values;
  for (const Argument& input : arguments_.AllInputs()) {
    const Values more = Read(input);
    values.insert(values.end(), more.begin(), more.end());
  }
  return values;
}

Value PaddleOp::Number(std::string_view name, DataType dtype, double fallback) {
  const Argument argument = arguments_.Find(name);
  if (argument.is_tensor()) {
    const Value tensor = Reshape(Input(name), {});
    if (!IsFloat(tensor.dtype()) || !IsInteger(dtype) ||
        !builder().IsKnown(tensor.id())) {
      // Paddle reads the number out of the tensor, which gets no gradient.
      return StopGradient(Cast(tensor, dtype));
    }
  }
  if (!IsInteger(dtype)) {
    return {builder(), builder().Scalar(dtype, Float(name, fallback))};
  }
  int64_t number = ToInteger(Float(name, fallback), dtype);
  if (argument.attribute != nullptr && dtype == DataType::kInt64) {
    // A double cannot hold every int64.
    number = argument.attribute->As<int64_t>().value_or(number);
  }
  return {builder(), builder().IntScalar(dtype, number)};
}

Value PaddleOp::Numbers(std::string_view name, DataType dtype) {
  const Argument argument = arguments_.Find(name);
  if (argument.attribute != nullptr && IsInteger(dtype)) {
    if (const auto exact = argument.attribute->As<std::vector<int64_t>>();
        exact.ok()) {
      return Cast({builder(), builder().IntVector(*exact)}, dtype);
    }
  }
  const std::vector<double> numbers = FloatList(name);
  return FloatTable(builder(), dtype, std::ssize(numbers),
                    [&](int64_t i) { return numbers[i]; });
}

bool PaddleOp::Bool(std::string_view name, bool fallback) {
  const Argument argument = arguments_.Find(name);
  return argument.exists() ? Convert<bool>(argument) : fallback;
}

int64_t PaddleOp::Int(std::string_view name, int64_t fallback) {
  if (!Has(name)) return fallback;
  const Ints list = IntList(name);
  if (list.size() == 1) return list[0];
  builder().Fail(absl::StrCat("'", name, "' must be one integer"));
  return fallback;
}

double PaddleOp::Float(std::string_view name, double fallback) {
  if (!Has(name)) return fallback;
  const std::vector<double> list = FloatList(name);
  if (list.size() == 1) return list[0];
  builder().Fail(absl::StrCat("'", name, "' must be one number"));
  return fallback;
}

std::string PaddleOp::String(std::string_view name, std::string_view fallback) {
  const Argument argument = arguments_.Find(name);
  return argument.exists() ? Convert<std::string>(argument)
                           : std::string(fallback);
}

std::string_view PaddleOp::Choice(
    std::string_view name, std::initializer_list<std::string_view> choices) {
  const std::string text = String(name, *choices.begin());
  for (const std::string_view choice : choices) {
    if (choice == text) return choice;
  }
  Refuse(name);
  return *choices.begin();
}

DataType PaddleOp::Type(std::string_view name, DataType fallback) {
  const Argument argument = arguments_.Find(name);
  if (argument.attribute == nullptr) return fallback;
  const auto* text = argument.attribute->get_if<std::string>();
  const bool undefined = text == nullptr
                             ? argument.attribute->As<int64_t>().value_or(0) < 0
                             : absl::StartsWithIgnoreCase(*text, "undefined");
  if (undefined) return fallback;
  const auto dtype = Convert<DataType>(argument);
  if (!HasArithmetic(dtype)) {
    builder().Fail(absl::UnimplementedError(
        absl::StrCat("attribute '", argument.name, "' = ", DataTypeName(dtype),
                     " is not supported")));
  }
  return ok() ? dtype : fallback;
}

Ints PaddleOp::IntList(std::string_view name) {
  const Argument argument = arguments_.Find(name);
  if (!argument.exists()) return {};
  if (!argument.is_tensor()) {
    if (!IsList(*argument.attribute)) return {Convert<int64_t>(argument)};
    const auto list = Convert<std::vector<int64_t>>(argument);
    return Ints(list.begin(), list.end());
  }
  Ints list;
  for (const Tensor& tensor : ReadConstants(argument)) {
    if (IsFloat(tensor.dtype())) {
      for (const double item : tensor.ToDoubles()) {
        list.push_back(ToInteger(item, DataType::kInt64));
      }
    } else {
      for (const int64_t item : tensor.ToInts()) list.push_back(item);
    }
  }
  return list;
}

std::vector<double> PaddleOp::FloatList(std::string_view name) {
  const Argument argument = arguments_.Find(name);
  if (!argument.exists()) return {};
  if (!argument.is_tensor()) {
    if (!IsList(*argument.attribute)) return {Convert<double>(argument)};
    return Convert<std::vector<double>>(argument);
  }
  std::vector<double> list;
  for (const Tensor& tensor : ReadConstants(argument)) {
    for (const double item : tensor.ToDoubles()) list.push_back(item);
  }
  return list;
}

int64_t PaddleOp::Size(std::string_view name, int64_t least) {
  return Sizes(name, 1, least)[0];
}

Ints PaddleOp::Sizes(std::string_view name, int64_t count, int64_t least) {
  Ints sizes = IntList(name);
  if (sizes.size() <= 1) sizes = Ints(count, sizes.empty() ? least : sizes[0]);
  const auto fits = [&](int64_t size) {
    return size >= least && size <= kMaxSize;
  };
  if (std::ssize(sizes) == count && absl::c_all_of(sizes, fits)) return sizes;
  builder().Fail(absl::StrCat("'", name, "' is [", absl::StrJoin(sizes, ", "),
                              "], but must hold ", count, " from ", least,
                              " to ", kMaxSize));
  return Ints(count, least);
}

int64_t PaddleOp::NormalizeAxis(std::string_view name, int64_t axis,
                                int64_t rank) {
  const int64_t count = std::max<int64_t>(rank, 1);
  if (axis >= -count && axis < count) return axis < 0 ? axis + count : axis;
  builder().Fail(absl::StrCat("'", name, "' is ", axis, ", but there are ",
                              rank, " dimensions"));
  return 0;
}

int64_t PaddleOp::Axis(std::string_view name, int64_t rank, int64_t fallback) {
  return NormalizeAxis(name, Int(name, fallback), rank);
}

Ints PaddleOp::Axes(std::string_view name, int64_t rank) {
  Ints axes = IntList(name);
  for (int64_t& axis : axes) axis = NormalizeAxis(name, axis, rank);
  return axes;
}

bool PaddleOp::IsTest(bool fallback) { return Bool("is_test", fallback); }

bool PaddleOp::ChannelsLast() {
  const std::string_view format =
      Choice("data_format", {"NCHW", "NCDHW", "NCL", "NCW", "AnyLayout", "NHWC",
                             "NDHWC", "NLC", "NWC"});
  return format.ends_with('C');
}

bool PaddleOp::Require(bool condition, std::string_view message) {
  if (!condition) builder().Fail(message);
  return ok();
}

bool PaddleOp::RequireRank(Value x, int64_t least, int64_t most) {
  if (x.rank() < least || x.rank() > most) {
    builder().Fail(absl::StrCat(
        "an input has the shape ", ShapeToString(x.shape()), ", which has too ",
        x.rank() < least ? "few" : "many", " dimensions"));
  }
  return ok();
}

void PaddleOp::Refuse(std::string_view name) {
  builder().Fail(arguments_.Find(name).Unsupported());
}

}  // namespace regatta::ops::lowering
