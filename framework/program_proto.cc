// Each desc keeps, as its other_fields(), a message with all that it cannot
// itself reproduce. Writing starts from that message, and sets what differs.
#include "framework/program_proto.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "framework/attribute_proto.h"
#include "framework/base/status_macros.h"
#include "framework/framework.pb.h"
#include "framework/program_limits.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"

namespace regatta {
namespace {

using google::protobuf::RepeatedPtrField;
using google::protobuf::internal::WireFormatLite;

// Visits the length-delimited fields of a message without parsing them, and
// stops quietly at damage, which parsing then reports.
void ForEachField(std::string_view bytes,
                  absl::FunctionRef<void(int, std::string_view)> visit) {
  google::protobuf::io::CodedInputStream stream(
      reinterpret_cast<const uint8_t*>(bytes.data()),
      static_cast<int>(bytes.size()));
  while (const uint32_t tag = stream.ReadTag()) {
    if (WireFormatLite::GetTagWireType(tag) !=
        WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      if (!WireFormatLite::SkipField(&stream, tag)) return;
      continue;
    }
    int size = 0;
    if (!stream.ReadVarintSizeAsInt(&size)) return;
    visit(WireFormatLite::GetTagFieldNumber(tag),
          bytes.substr(stream.CurrentPosition(), size));
    if (!stream.Skip(size)) return;
  }
}

absl::Status CheckLimit(int64_t count, int64_t limit, std::string_view what) {
  if (count <= limit) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("it has ", count, " ", what, "; the limit is ", limit));
}

// Counts before parsing, as two bytes of file can cost a hundred of memory.
absl::Status CheckSize(std::string_view bytes) {
  REGATTA_RETURN_IF_ERROR(
      CheckLimit(std::ssize(bytes), kMaxProgramBytes, "bytes"));
  int64_t blocks = 0;
  int64_t vars = 0;
  int64_t ops = 0;
  int64_t most_op_fields = 0;
  ForEachField(bytes, [&](int program_field, std::string_view block) {
    if (program_field != proto::ProgramDesc::kBlocksFieldNumber) return;
    ++blocks;
    ForEachField(block, [&](int block_field, std::string_view op) {
      if (block_field == proto::BlockDesc::kVarsFieldNumber) ++vars;
      if (block_field != proto::BlockDesc::kOpsFieldNumber) return;
      ++ops;
      int64_t op_fields = 0;
      ForEachField(op, [&](int, std::string_view) { ++op_fields; });
      most_op_fields = std::max(most_op_fields, op_fields);
    });
  });
  REGATTA_RETURN_IF_ERROR(CheckLimit(blocks, kMaxBlocks, "blocks"));
  REGATTA_RETURN_IF_ERROR(CheckLimit(vars, kMaxVars, "vars"));
  REGATTA_RETURN_IF_ERROR(CheckLimit(ops, kMaxOps, "ops"));
  return CheckLimit(most_op_fields, kMaxFieldsPerOp,
                    "slots and attributes on one op");
}

template <typename Message>
absl::Status Restore(const std::string& other_fields, Message& message) {
  if (message.ParseFromString(other_fields)) return absl::OkStatus();
  return absl::InvalidArgumentError("a desc's other fields do not parse");
}

template <typename Message>
const Message* FindNamed(const RepeatedPtrField<Message>& messages,
                         std::string_view name) {
  for (const Message& message : messages) {
    if (message.name() == name) return &message;
  }
  return nullptr;
}

VarDesc VarFromProto(const proto::VarDesc& message) {
  VarDesc var{std::string(message.name())};
  const proto::VarType& type = message.type();
  var.set_type(static_cast<VarType>(type.kind()));
  const proto::LodTensorDesc& lod = var.type() == VarType::kLodTensorArray
                                        ? type.tensor_array()
                                        : type.lod_tensor();
  const proto::TensorDesc& tensor = var.type() == VarType::kSelectedRows
                                        ? type.selected_rows()
                                        : lod.tensor();
  var.set_dtype(static_cast<PaddleDataType>(tensor.dtype()));
  var.set_shape({tensor.shape().begin(), tensor.shape().end()});
  var.set_lod_level(lod.lod_level());
  var.set_persistable(message.persistable());
  if (message.has_stop_gradient()) {
    var.set_stop_gradient(message.stop_gradient());
  }
  if (message.has_is_parameter()) {
    var.set_trainable(message.is_parameter() && !message.stop_gradient());
  }
  return var;
}

void VarTypeToProto(const VarDesc& var, proto::VarType& type) {
  type.set_kind(static_cast<int32_t>(var.type()));
  proto::TensorDesc* tensor = nullptr;
  if (var.type() == VarType::kSelectedRows) {
    tensor = type.mutable_selected_rows();
  } else if (var.type() == VarType::kLodTensor ||
             var.type() == VarType::kLodTensorArray) {
    proto::LodTensorDesc* lod = var.type() == VarType::kLodTensor
                                    ? type.mutable_lod_tensor()
                                    : type.mutable_tensor_array();
    lod->set_lod_level(var.lod_level());
    tensor = lod->mutable_tensor();
  } else {
    return;
  }
  tensor->set_dtype(static_cast<int32_t>(var.dtype()));
  tensor->mutable_shape()->Assign(var.shape().begin(), var.shape().end());
}

absl::Status VarToProto(const VarDesc& var, proto::VarDesc& message) {
  if (!var.elements().empty()) {
    return absl::UnimplementedError(absl::StrCat(
        "var '", var.name(), "' is a vector, which only PIR can hold"));
  }
  REGATTA_RETURN_IF_ERROR(Restore(var.other_fields(), message));
  const VarDesc old = VarFromProto(message);
  message.set_name(var.name());
  if (var.type() != old.type() || var.dtype() != old.dtype() ||
      var.shape() != old.shape() || var.lod_level() != old.lod_level()) {
    VarTypeToProto(var, *message.mutable_type());
  }
  if (var.persistable() != old.persistable()) {
    message.set_persistable(var.persistable());
  }
  if (const std::optional<bool> stop = var.stop_gradient()) {
    message.set_stop_gradient(*stop);
  }
  if (var.trainable() != old.trainable()) {
    message.set_is_parameter(var.trainable().value_or(false));
  }
  return absl::OkStatus();
}

// Whether our model of the attribute holds all of `message`.
bool Reproduces(const Attribute& attribute, const proto::Attr& message) {
  proto::Attr ours = AttributeToProto(attribute);
  ours.set_name(message.name());
  return ours.SerializeAsString() == message.SerializeAsString();
}

// Leaves in `message` only what the result lacks.
absl::StatusOr<OpDesc> TakeOp(proto::OpDesc& message) {
  if (message.type().empty()) {
    return absl::InvalidArgumentError("an op has no type");
  }
  OpDesc op{std::string(message.type())};
  RepeatedPtrField<proto::Slot> inputs;
  RepeatedPtrField<proto::Slot> outputs;
  RepeatedPtrField<proto::Attr> attrs;
  inputs.Swap(message.mutable_inputs());
  outputs.Swap(message.mutable_outputs());
  attrs.Swap(message.mutable_attrs());
  message.clear_type();
  for (const proto::Slot& slot : inputs) {
    op.SetInput(slot.name(), {slot.vars().begin(), slot.vars().end()});
    if (!slot.unknown_fields().empty()) *message.add_inputs() = slot;
  }
  for (const proto::Slot& slot : outputs) {
    op.SetOutput(slot.name(), {slot.vars().begin(), slot.vars().end()});
    if (!slot.unknown_fields().empty()) *message.add_outputs() = slot;
  }
  for (const proto::Attr& attr : attrs) {
    Attribute value = AttributeFromProto(attr);
    if (!Reproduces(value, attr)) *message.add_attrs() = attr;
    op.SetAttr(attr.name(), std::move(value));
  }
  if (std::ssize(op.inputs()) != inputs.size() ||
      std::ssize(op.outputs()) != outputs.size() ||
      std::ssize(op.attrs()) != attrs.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "op ", op.type(), " has two slots or attributes of one name"));
  }
  op.set_other_fields(message.SerializeAsString());
  return op;
}

void SlotsToProto(const std::vector<OpDesc::Slot>& slots,
                  RepeatedPtrField<proto::Slot>& messages) {
  RepeatedPtrField<proto::Slot> originals;
  originals.Swap(&messages);
  for (const auto& [name, vars] : slots) {
    proto::Slot& message = *messages.Add();
    if (const auto* original = FindNamed(originals, name)) message = *original;
    message.set_name(name);
    message.mutable_vars()->Assign(vars.begin(), vars.end());
  }
}

absl::Status OpToProto(const OpDesc& op, proto::OpDesc& message) {
  REGATTA_RETURN_IF_ERROR(Restore(op.other_fields(), message));
  message.set_type(op.type());
  SlotsToProto(op.inputs(), *message.mutable_inputs());
  SlotsToProto(op.outputs(), *message.mutable_outputs());
  RepeatedPtrField<proto::Attr> originals;
  originals.Swap(message.mutable_attrs());
  for (const auto& [name, value] : op.attrs()) {
    proto::Attr& attr = *message.add_attrs();
    attr = AttributeToProto(value);
    attr.set_name(name);
    // Comparing bytes, not values, finds a NaN unchanged.
    const proto::Attr* original = FindNamed(originals, name);
    if (original != nullptr &&
        Reproduces(AttributeFromProto(*original), attr)) {
      attr = *original;
    } else if (const auto* opaque = value.get_if<OpaqueValue>()) {
      return absl::UnimplementedError(
          absl::StrCat("attribute '", name, "' of ", op.type(), " has type ",
                       opaque->type_name, ", which a .pdmodel cannot hold"));
    }
  }
  return absl::OkStatus();
}

absl::Status TakeBlock(proto::BlockDesc& message, BlockDesc& block) {
  if (!message.has_index() || !message.has_parent_index()) {
    return absl::InvalidArgumentError("a block lacks its index or its parent");
  }
  block.set_index(message.index());
  block.set_parent_index(message.parent_index());
  block.set_forward_block_index(message.forward_block_index());
  for (proto::VarDesc& var : *message.mutable_vars()) {
    if (!var.has_name() || !var.type().has_kind()) {
      return absl::InvalidArgumentError("a var lacks its name or its type");
    }
    if (block.FindVar(var.name()) != nullptr) {
      return absl::InvalidArgumentError(
          absl::StrCat("var '", var.name(), "' is declared twice"));
    }
    VarDesc* stored = block.SetVar(VarFromProto(var));
    var.clear_name();
    stored->set_other_fields(var.SerializeAsString());
  }
  for (proto::OpDesc& op : *message.mutable_ops()) {
    REGATTA_ASSIGN_OR_RETURN(OpDesc desc, TakeOp(op));
    block.AppendOp(std::move(desc));
  }
  message.clear_vars();
  message.clear_ops();
  block.set_other_fields(message.SerializeAsString());
  return absl::OkStatus();
}

absl::Status BlockToProto(const BlockDesc& block, proto::BlockDesc& message) {
  if (!block.arguments().empty()) {
    return absl::UnimplementedError(absl::StrCat(
        "block ", block.index(), " has arguments, which only PIR can hold"));
  }
  REGATTA_RETURN_IF_ERROR(Restore(block.other_fields(), message));
  message.set_index(block.index());
  message.set_parent_index(block.parent_index());
  if (block.forward_block_index() != message.forward_block_index()) {
    message.set_forward_block_index(block.forward_block_index());
  }
  for (const VarDesc& var : block.vars()) {
    REGATTA_RETURN_IF_ERROR(VarToProto(var, *message.add_vars()));
  }
  for (const OpDesc& op : block.ops()) {
    REGATTA_RETURN_IF_ERROR(OpToProto(op, *message.add_ops()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ProgramDesc> ParseProgram(std::string_view bytes) {
  REGATTA_RETURN_IF_ERROR(CheckSize(bytes));
  proto::ProgramDesc message;
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) ||
      message.blocks().empty()) {
    return absl::InvalidArgumentError(
        "it is truncated, damaged or not a Paddle program");
  }
  ProgramDesc program;
  for (int i = 0; i < message.blocks_size(); ++i) {
    BlockDesc* block = i == 0 ? program.mutable_block(0)
                              : program.AppendBlock(program.block(0));
    REGATTA_RETURN_IF_ERROR(TakeBlock(*message.mutable_blocks(i), *block));
  }
  message.clear_blocks();
  program.set_version(message.version().number());
  program.set_other_fields(message.SerializeAsString());
  REGATTA_RETURN_IF_ERROR(program.Validate());
  return program;
}

absl::StatusOr<std::string> SerializeProgram(const ProgramDesc& program) {
  proto::ProgramDesc message;
  REGATTA_RETURN_IF_ERROR(Restore(program.other_fields(), message));
  if (program.version() != message.version().number()) {
    message.mutable_version()->set_number(program.version());
  }
  for (int32_t i = 0; i < program.num_blocks(); ++i) {
    REGATTA_RETURN_IF_ERROR(
        BlockToProto(program.block(i), *message.add_blocks()));
  }
  REGATTA_RETURN_IF_ERROR(CheckLimit(
      static_cast<int64_t>(message.ByteSizeLong()), kMaxProgramBytes, "bytes"));
  return message.SerializeAsString();
}

}  // namespace regatta
