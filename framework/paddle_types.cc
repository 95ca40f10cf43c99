#include "framework/paddle_types.h"

#include <optional>

#include "absl/strings/str_cat.h"

namespace regatta {
namespace {

struct VarTypeRow {
  VarType type;
  std::string_view name;
};

constexpr VarTypeRow kVarTypes[] = {
    {VarType::kLodTensor, "LOD_TENSOR"},
    {VarType::kSelectedRows, "SELECTED_ROWS"},
    {VarType::kFeedMinibatch, "FEED_MINIBATCH"},
    {VarType::kFetchList, "FETCH_LIST"},
    {VarType::kStepScopes, "STEP_SCOPES"},
    {VarType::kLodRankTable, "LOD_RANK_TABLE"},
    {VarType::kLodTensorArray, "LOD_TENSOR_ARRAY"},
    {VarType::kPlaceList, "PLACE_LIST"},
    {VarType::kReader, "READER"},
    {VarType::kRaw, "RAW"},
    {VarType::kTuple, "TUPLE"},
    {VarType::kString, "STRING"},
    {VarType::kStrings, "STRINGS"},
    {VarType::kVocab, "VOCAB"},
    {VarType::kFeedList, "FEED_LIST"},
    {VarType::kSparseCoo, "SPARSE_COO"},
    {VarType::kSparseCsr, "SPARSE_CSR"},
};

struct DataTypeRow {
  PaddleDataType paddle;
  std::string_view name;
  std::optional<DataType> ours;
};

constexpr DataTypeRow kDataTypes[] = {
    {PaddleDataType::kUndefined, "Undefined(ALL_DTYPE)", std::nullopt},
    {PaddleDataType::kBool, "bool", DataType::kBool},
    {PaddleDataType::kInt16, "int16", DataType::kInt16},
    {PaddleDataType::kInt32, "int32", DataType::kInt32},
    {PaddleDataType::kInt64, "int64", DataType::kInt64},
    {PaddleDataType::kFloat16, "float16", DataType::kFloat16},
    {PaddleDataType::kFloat32, "float32", DataType::kFloat32},
    {PaddleDataType::kFloat64, "float64", DataType::kFloat64},
    {PaddleDataType::kSizeT, "size_t", std::nullopt},
    {PaddleDataType::kUInt8, "uint8", DataType::kUInt8},
    {PaddleDataType::kInt8, "int8", DataType::kInt8},
    {PaddleDataType::kBFloat16, "bfloat16", DataType::kBFloat16},
    {PaddleDataType::kComplex64, "complex64", DataType::kComplex64},
    {PaddleDataType::kComplex128, "complex128", DataType::kComplex128},
    {PaddleDataType::kString, "pstring", std::nullopt},
    {PaddleDataType::kFloat8E4m3fn, "float8_e4m3fn", std::nullopt},
    {PaddleDataType::kFloat8E5m2, "float8_e5m2", std::nullopt},
    {PaddleDataType::kUInt32, "uint32", std::nullopt},
    {PaddleDataType::kUInt64, "uint64", std::nullopt},
};

}  // namespace

std::string VarTypeName(VarType type) {
  for (const VarTypeRow& row : kVarTypes) {
    if (row.type == type) return std::string(row.name);
  }
  return absl::StrCat(static_cast<int32_t>(type));
}

std::string PaddleDataTypeName(PaddleDataType type) {
  for (const DataTypeRow& row : kDataTypes) {
    if (row.paddle == type) return std::string(row.name);
  }
  return absl::StrCat(static_cast<int32_t>(type));
}

absl::StatusOr<PaddleDataType> ParsePaddleDataType(std::string_view name) {
  for (const DataTypeRow& row : kDataTypes) {
    if (row.name == name) return row.paddle;
  }
  return absl::UnimplementedError(
      absl::StrCat("dtype ", name, " is not supported"));
}

absl::StatusOr<DataType> FromPaddleDataType(PaddleDataType type) {
  for (const DataTypeRow& row : kDataTypes) {
    if (row.paddle == type && row.ours) return *row.ours;
  }
  return absl::UnimplementedError(
      absl::StrCat("dtype ", PaddleDataTypeName(type), " is not supported"));
}

PaddleDataType ToPaddleDataType(DataType type) {
  for (const DataTypeRow& row : kDataTypes) {
    if (row.ours == type) return row.paddle;
  }
  return PaddleDataType::kUndefined;
}

}  // namespace regatta
