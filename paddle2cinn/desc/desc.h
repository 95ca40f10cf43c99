#ifndef REGATTA_PADDLE2CINN_DESC_DESC_H_
#define REGATTA_PADDLE2CINN_DESC_DESC_H_

// Programs as plain structs, for code that links neither protobuf nor the
// framework. The fields mean what those of the framework's descs do.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace regatta::cinn {

enum class VarType : uint8_t {
  kLodTensor,
  kSelectedRows,
  kFeedMinibatch,
  kFetchList,
  kStepScopes,
  kLodRankTable,
  kLodTensorArray,
  kPlaceList,
  kReader,
  kRaw,
  kTuple,
};

enum class ElementType : uint8_t {
  kBool,
  kInt8,
  kUInt8,
  kInt16,
  kInt32,
  kInt64,
  kSizeT,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
};

struct VarDesc {
  std::string name;
  VarType type = VarType::kLodTensor;
  bool persistable = false;
  ElementType dtype = ElementType::kFloat32;
  std::vector<int64_t> shape;
  int32_t lod_level = 0;
  std::optional<bool> stop_gradient;
  std::optional<bool> trainable;
  std::vector<VarDesc> elements;
  bool operator==(const VarDesc&) const = default;
};

struct BlockRef {
  int32_t index = 0;
  bool operator==(const BlockRef&) const = default;
};

struct VarRef {
  std::string name;
  bool operator==(const VarRef&) const = default;
};

struct Complex {
  double real = 0;
  double imag = 0;
  bool operator==(const Complex&) const = default;
};

using Scalar = std::variant<bool, int64_t, double, Complex>;

// The index of each alternative is Paddle's number for that attribute type.
using Attribute =
    std::variant<int32_t, float, std::string, std::vector<int32_t>,
                 std::vector<float>, std::vector<std::string>, bool,
                 std::vector<bool>, BlockRef, int64_t, std::vector<BlockRef>,
                 std::vector<int64_t>, std::vector<double>, VarRef,
                 std::vector<VarRef>, double, Scalar, std::vector<Scalar>>;

struct OpDesc {
  struct Slot {
    std::string name;
    std::vector<std::string> vars;
    bool operator==(const Slot&) const = default;
  };
  struct NamedAttribute {
    std::string name;
    Attribute value;
    bool operator==(const NamedAttribute&) const = default;
  };

  std::string type;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::vector<NamedAttribute> attrs;
  bool operator==(const OpDesc&) const = default;
};

struct BlockDesc {
  int32_t index = 0;
  int32_t parent_index = -1;
  int32_t forward_block_index = -1;
  std::vector<std::string> arguments;
  std::vector<VarDesc> vars;
  std::vector<OpDesc> ops;
  bool operator==(const BlockDesc&) const = default;
};

struct ProgramDesc {
  int64_t version = 0;
  std::vector<BlockDesc> blocks;
  bool operator==(const ProgramDesc&) const = default;
};

}  // namespace regatta::cinn

#endif  // REGATTA_PADDLE2CINN_DESC_DESC_H_
