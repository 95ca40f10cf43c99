// A tensor array exists only during import, as a list of values. So its indices
// must be known, and a loop that makes it grow is unrolled.

#include "ops/import/array_ops.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/base/data_type.h"
#include "ops/import/lowering.h"
#include "ops/import/paddle_op.h"
#include "ops/import/value.h"
#include "ops/import/walker.h"

namespace regatta::ops::lowering {
namespace {

// May count from the end. Check ok() before using it.
int64_t ReadPosition(PaddleOp& op, std::string_view name, const Values& array) {
  const int64_t index = op.Int(name, -1);
  const int64_t size = std::ssize(array);
  op.Require(index >= -size && index < size,
             absl::StrCat("index ", index, " is outside an array of ", size));
  return index < 0 ? index + size : index;
}

void LowerCreate(PaddleOp& op) {
  op.Ignore({"dtype"});
  op.SetVar(op.name(), {});
}

void LowerWrite(PaddleOp& op) {
  // In a .pdmodel the array is only an output.
  const Values* written = op.walker().Find(op.name());
  Values array = op.is_pir()          ? op.List("array")
                 : written != nullptr ? *written
                                      : Values();
  const Value x = op.Input("x");
  const int64_t index = op.Int("i");
  if (!op.Require(index >= 0 && index <= std::ssize(array),
                  absl::StrCat("writing item ", index, " of an array of ",
                               array.size(), " is not supported"))) {
    return;
  }
  if (index == std::ssize(array)) array.push_back(x);
  array[index] = x;
  op.SetVar(op.name(), array);
}

void LowerRead(PaddleOp& op) {
  const Values array = op.List("x");
  const int64_t index = ReadPosition(op, "i", array);
  if (op.ok()) op.Set(array[index]);
}

void LowerPop(PaddleOp& op) {
  Values array = op.List("x");
  const int64_t index = ReadPosition(op, "index", array);
  if (!op.ok()) return;
  op.Set(array[index], 1);
  array.erase(array.begin() + index);
  op.SetVar(op.name(), array);
}

void LowerLength(PaddleOp& op) {
  op.Set({op.builder(), op.builder().IntVector({std::ssize(op.List("x"))})});
}

void LowerSliceArray(PaddleOp& op) {
  const Values array = op.List("x");
  const int64_t size = std::ssize(array);
  const auto place = [&](int64_t index) {
    return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
  };
  const int64_t start = place(op.Int("starts"));
  const int64_t end = std::max(start, place(op.Int("ends")));
  op.SetVar(op.name(), Values(array.begin() + start, array.begin() + end));
}

void LowerCopyArray(PaddleOp& op) { op.SetVar(op.name(), op.List("x")); }

void LowerJoin(PaddleOp& op) {
  const Values array = op.List("x");
  const bool stack = op.Bool("use_stack");
  if (!op.Require(!array.empty(), "the array is empty")) return;
  const int64_t axis = op.Axis("axis", array[0].rank() + (stack ? 1 : 0), 0);
  op.Set(stack ? Stack(array, axis) : Concat(array, axis));
  if (!op.Needs(1)) return;
  const Value sizes = IntTable(op.builder(), std::ssize(array),
                               [&](int64_t i) { return array[i].dim(axis); });
  op.Set(Cast(sizes, DataType::kInt32), 1);
}

}  // namespace

void LowerSliceOfArray(PaddleOp& op) {
  op.Ignore({"axes", "decrease_axis", "infer_flags"});
  if (op.walker().IsArray(op.name())) {
    LowerSliceArray(op);
    return;
  }
  op.Ignore({"ends"});
  const Values array = op.List("x");
  const int64_t index = ReadPosition(op, "starts", array);
  if (op.ok()) op.Set(array[index]);
}

std::vector<Lowering> ArrayLowerings() {
  return {
      {"create_array", "", LowerCreate},
      {"array_write(array x i)", "write_to_array", LowerWrite},
      {"array_read(x i)", "read_from_array", LowerRead},
      {"slice_array_dense(x i)", "", LowerRead},
      {"array_pop(x)", "", LowerPop},
      {"array_length(x)", "lod_array_length", LowerLength},
      {"slice_array(x starts ends)", "", LowerSliceArray},
      {"assign_array(x)", "", LowerCopyArray},
      {"array_to_tensor(x)", "tensor_array_to_tensor -> Out OutIndex",
       LowerJoin},
  };
}

}  // namespace regatta::ops::lowering
