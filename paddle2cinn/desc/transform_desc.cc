#include "paddle2cinn/desc/transform_desc.h"

#include <optional>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

constexpr std::pair<VarType, cinn::VarType> kVarTypes[] = {
    {VarType::kLodTensor, cinn::VarType::kLodTensor},
    {VarType::kSelectedRows, cinn::VarType::kSelectedRows},
    {VarType::kFeedMinibatch, cinn::VarType::kFeedMinibatch},
    {VarType::kFetchList, cinn::VarType::kFetchList},
    {VarType::kStepScopes, cinn::VarType::kStepScopes},
    {VarType::kLodRankTable, cinn::VarType::kLodRankTable},
    {VarType::kLodTensorArray, cinn::VarType::kLodTensorArray},
    {VarType::kPlaceList, cinn::VarType::kPlaceList},
    {VarType::kReader, cinn::VarType::kReader},
    {VarType::kRaw, cinn::VarType::kRaw},
    {VarType::kTuple, cinn::VarType::kTuple},
};

constexpr std::pair<PaddleDataType, cinn::ElementType> kDataTypes[] = {
    {PaddleDataType::kBool, cinn::ElementType::kBool},
    {PaddleDataType::kInt8, cinn::ElementType::kInt8},
    {PaddleDataType::kUInt8, cinn::ElementType::kUInt8},
    {PaddleDataType::kInt16, cinn::ElementType::kInt16},
    {PaddleDataType::kInt32, cinn::ElementType::kInt32},
    {PaddleDataType::kInt64, cinn::ElementType::kInt64},
    {PaddleDataType::kSizeT, cinn::ElementType::kSizeT},
    {PaddleDataType::kFloat16, cinn::ElementType::kFloat16},
    {PaddleDataType::kBFloat16, cinn::ElementType::kBFloat16},
    {PaddleDataType::kFloat32, cinn::ElementType::kFloat32},
    {PaddleDataType::kFloat64, cinn::ElementType::kFloat64},
    {PaddleDataType::kComplex64, cinn::ElementType::kComplex64},
    {PaddleDataType::kComplex128, cinn::ElementType::kComplex128},
};

// Looks up either side of a table.
template <typename To, typename From, typename Row, size_t N>
std::optional<To> Counterpart(const Row (&table)[N], From from) {
  for (const Row& row : table) {
    if (std::get<From>(row) == from) return std::get<To>(row);
  }
  return std::nullopt;
}

absl::Status NoCounterpart(std::string_view what, std::string_view name,
                           const absl::AlphaNum& type) {
  return absl::UnimplementedError(absl::StrCat(
      what, " '", name, "' has type ", type, ", which has no counterpart"));
}

// Mirror gives an attribute's value in the other side's types.
template <typename T>
T Mirror(const T& value) {
  return value;
}
cinn::BlockRef Mirror(BlockRef block) { return {block.index}; }
BlockRef Mirror(cinn::BlockRef block) { return {block.index}; }
cinn::VarRef Mirror(const VarRef& var) { return {var.name}; }
VarRef Mirror(const cinn::VarRef& var) { return {var.name}; }
cinn::Complex Mirror(Complex number) { return {number.real, number.imag}; }
Complex Mirror(cinn::Complex number) { return {number.real, number.imag}; }
cinn::Scalar Mirror(const Scalar& scalar) {
  return std::visit([](auto held) { return cinn::Scalar(Mirror(held)); },
                    scalar);
}
Scalar Mirror(const cinn::Scalar& scalar) {
  return std::visit([](auto held) { return Scalar(Mirror(held)); }, scalar);
}
template <typename T>
auto Mirror(const std::vector<T>& list) {
  std::vector<decltype(Mirror(std::declval<const T&>()))> mirrored;
  for (const T& item : list) mirrored.push_back(Mirror(item));
  return mirrored;
}

absl::StatusOr<cinn::Attribute> AttributeToCinn(std::string_view name,
                                                const Attribute& attribute) {
  return std::visit(
      [&]<typename T>(const T& held) -> absl::StatusOr<cinn::Attribute> {
        if constexpr (std::is_same_v<T, OpaqueValue>) {
          return NoCounterpart("attribute", name, held.type_name);
        } else {
          return cinn::Attribute(Mirror(held));
        }
      },
      attribute.value());
}

}  // namespace

absl::Status TransformVarDescToCinn(const VarDesc& from, cinn::VarDesc& to) {
  const auto type = Counterpart<cinn::VarType>(kVarTypes, from.type());
  if (!type) return NoCounterpart("var", from.name(), VarTypeName(from.type()));
  const auto dtype = Counterpart<cinn::ElementType>(kDataTypes, from.dtype());
  if (!dtype) {
    return NoCounterpart("var", from.name(), PaddleDataTypeName(from.dtype()));
  }
  std::vector<cinn::VarDesc> elements;
  for (const VarDesc& element : from.elements()) {
    REGATTA_RETURN_IF_ERROR(
        TransformVarDescToCinn(element, elements.emplace_back()));
  }
  to = {.name = from.name(),
        .type = *type,
        .persistable = from.persistable(),
        .dtype = *dtype,
        .shape = from.shape(),
        .lod_level = from.lod_level(),
        .stop_gradient = from.stop_gradient(),
        .trainable = from.trainable(),
        .elements = std::move(elements)};
  return absl::OkStatus();
}

absl::Status TransformVarDescFromCinn(const cinn::VarDesc& from, VarDesc& to) {
  const auto type = Counterpart<VarType>(kVarTypes, from.type);
  if (!type)
    return NoCounterpart("var", from.name, static_cast<int>(from.type));
  const auto dtype = Counterpart<PaddleDataType>(kDataTypes, from.dtype);
  if (!dtype) {
    return NoCounterpart("var", from.name, static_cast<int>(from.dtype));
  }
  std::vector<VarDesc> elements;
  for (const cinn::VarDesc& element : from.elements) {
    REGATTA_RETURN_IF_ERROR(
        TransformVarDescFromCinn(element, elements.emplace_back("")));
  }
  to = VarDesc(from.name);
  to.set_type(*type);
  to.set_persistable(from.persistable);
  to.set_dtype(*dtype);
  to.set_shape(from.shape);
  to.set_lod_level(from.lod_level);
  if (from.stop_gradient) to.set_stop_gradient(*from.stop_gradient);
  if (from.trainable) to.set_trainable(*from.trainable);
  to.set_elements(std::move(elements));
  return absl::OkStatus();
}

absl::Status TransformOpDescToCinn(const OpDesc& from, cinn::OpDesc& to) {
  cinn::OpDesc op;
  op.type = from.type();
  for (const auto& [name, vars] : from.inputs())
    op.inputs.push_back({name, vars});
  for (const auto& [name, vars] : from.outputs()) {
    op.outputs.push_back({name, vars});
  }
  for (const auto& [name, attribute] : from.attrs()) {
    absl::StatusOr<cinn::Attribute> value = AttributeToCinn(name, attribute);
    if (!value.ok()) return Annotate(value.status(), "op " + from.type());
    op.attrs.push_back({name, *std::move(value)});
  }
  to = std::move(op);
  return absl::OkStatus();
}

absl::Status TransformOpDescFromCinn(const cinn::OpDesc& from, OpDesc& to) {
  OpDesc op(from.type);
  for (const auto& [name, vars] : from.inputs) op.SetInput(name, vars);
  for (const auto& [name, vars] : from.outputs) op.SetOutput(name, vars);
  const auto mirror = [](const auto& held) { return Attribute(Mirror(held)); };
  for (const auto& [name, value] : from.attrs) {
    op.SetAttr(name, std::visit(mirror, value));
  }
  if (op.inputs().size() != from.inputs.size() ||
      op.outputs().size() != from.outputs.size() ||
      op.attrs().size() != from.attrs.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "op ", from.type, " has two slots or attributes of one name"));
  }
  to = std::move(op);
  return absl::OkStatus();
}

absl::Status TransformBlockDescToCinn(const BlockDesc& from,
                                      cinn::BlockDesc& to) {
  cinn::BlockDesc block;
  block.index = from.index();
  block.parent_index = from.parent_index();
  block.forward_block_index = from.forward_block_index();
  block.arguments = from.arguments();
  for (const VarDesc& var : from.vars()) {
    REGATTA_RETURN_IF_ERROR(
        TransformVarDescToCinn(var, block.vars.emplace_back()));
  }
  for (const OpDesc& op : from.ops()) {
    REGATTA_RETURN_IF_ERROR(
        TransformOpDescToCinn(op, block.ops.emplace_back()));
  }
  to = std::move(block);
  return absl::OkStatus();
}

absl::Status TransformBlockDescFromCinn(const cinn::BlockDesc& from,
                                        BlockDesc& to) {
  BlockDesc block;
  block.set_index(from.index);
  block.set_parent_index(from.parent_index);
  block.set_forward_block_index(from.forward_block_index);
  block.set_arguments(from.arguments);
  for (const cinn::VarDesc& var : from.vars) {
    if (block.FindVar(var.name) != nullptr) {
      return absl::InvalidArgumentError(
          absl::StrCat("var '", var.name, "' is declared twice"));
    }
    REGATTA_RETURN_IF_ERROR(
        TransformVarDescFromCinn(var, *block.Var(var.name)));
  }
  for (const cinn::OpDesc& op : from.ops) {
    REGATTA_RETURN_IF_ERROR(TransformOpDescFromCinn(op, *block.AppendOp()));
  }
  to = block;
  return absl::OkStatus();
}

absl::Status TransformProgramDescToCinn(const ProgramDesc& from,
                                        cinn::ProgramDesc& to) {
  cinn::ProgramDesc program;
  program.version = from.version();
  for (int32_t i = 0; i < from.num_blocks(); ++i) {
    REGATTA_RETURN_IF_ERROR(
        TransformBlockDescToCinn(from.block(i), program.blocks.emplace_back()));
  }
  to = std::move(program);
  return absl::OkStatus();
}

absl::Status TransformProgramDescFromCinn(const cinn::ProgramDesc& from,
                                          ProgramDesc& to) {
  if (from.blocks.empty()) {
    return absl::InvalidArgumentError("a program needs at least one block");
  }
  ProgramDesc program;
  program.set_version(from.version);
  for (size_t i = 0; i < from.blocks.size(); ++i) {
    BlockDesc* block = i == 0 ? program.mutable_block(0)
                              : program.AppendBlock(program.block(0));
    REGATTA_RETURN_IF_ERROR(TransformBlockDescFromCinn(from.blocks[i], *block));
  }
  to = std::move(program);
  return absl::OkStatus();
}

}  // namespace regatta
