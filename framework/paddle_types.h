#ifndef REGATTA_FRAMEWORK_PADDLE_TYPES_H_
#define REGATTA_FRAMEWORK_PADDLE_TYPES_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "framework/base/data_type.h"

namespace regatta {

// What a var holds, with Paddle's numbers. A file may hold others.
enum class VarType : int32_t {
  kLodTensor = 7,  // A dense tensor.
  kSelectedRows = 8,
  kFeedMinibatch = 9,
  kFetchList = 10,
  kStepScopes = 11,
  kLodRankTable = 12,
  kLodTensorArray = 13,
  kPlaceList = 14,
  kReader = 15,
  kRaw = 17,
  kTuple = 18,
  kString = 25,
  kStrings = 26,
  kVocab = 27,
  kFeedList = 28,
  kSparseCoo = 30,
  kSparseCsr = 31,
};

// Paddle's element types, with Paddle's numbers. There are more of them than
// DataType has, and a file may hold others still.
enum class PaddleDataType : int32_t {
  kUndefined = -1,
  kBool = 0,
  kInt16 = 1,
  kInt32 = 2,
  kInt64 = 3,
  kFloat16 = 4,
  kFloat32 = 5,
  kFloat64 = 6,
  kSizeT = 19,
  kUInt8 = 20,
  kInt8 = 21,
  kBFloat16 = 22,
  kComplex64 = 23,
  kComplex128 = 24,
  kString = 29,
  kFloat8E4m3fn = 32,
  kFloat8E5m2 = 33,
  kUInt32 = 37,
  kUInt64 = 38,
};

// Such as "LOD_TENSOR"; for an unknown type, its number.
std::string VarTypeName(VarType type);

// Such as "float32"; for an unknown type, its number.
std::string PaddleDataTypeName(PaddleDataType type);
absl::StatusOr<PaddleDataType> ParsePaddleDataType(std::string_view name);

// Unimplemented for a type that DataType lacks.
absl::StatusOr<DataType> FromPaddleDataType(PaddleDataType type);
PaddleDataType ToPaddleDataType(DataType type);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_PADDLE_TYPES_H_
