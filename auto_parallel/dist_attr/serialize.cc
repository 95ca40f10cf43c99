#include "auto_parallel/dist_attr/serialize.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/dist_attr/auto_parallel.pb.h"
#include "framework/base/status_macros.h"
#include "google/protobuf/unknown_field_set.h"

namespace regatta {
namespace {

using google::protobuf::RepeatedPtrField;
using google::protobuf::UnknownField;

void Write(const ProcessMesh& mesh, ProcessMeshProto& proto) {
  proto.mutable_shape()->Add(mesh.shape().begin(), mesh.shape().end());
  for (int64_t id : mesh.process_ids()) proto.add_process_ids(id);
  for (const std::string& name : mesh.dim_names()) proto.add_dim_names(name);
}

absl::StatusOr<ProcessMesh> Read(const ProcessMeshProto& proto) {
  if (proto.shape().empty() && proto.process_ids().empty()) {
    return ProcessMesh();
  }
  return ProcessMesh::Create(
      {proto.shape().begin(), proto.shape().end()},
      {proto.process_ids().begin(), proto.process_ids().end()},
      {proto.dim_names().begin(), proto.dim_names().end()});
}

void Write(const Axes& axes, RepeatedPtrField<AxisPartProto>& protos) {
  for (const AxisPart& part : axes) {
    AxisPartProto& proto = *protos.Add();
    proto.set_axis(part.axis);
    proto.set_stride(part.stride);
    proto.set_size(part.size);
  }
}

Axes Read(const RepeatedPtrField<AxisPartProto>& protos) {
  Axes axes;
  for (const AxisPartProto& proto : protos) {
    axes.push_back({proto.axis(), proto.stride(), proto.size()});
  }
  return axes;
}

void Write(const DimLayout& dim, DimSplitProto& proto) {
  bool axes_say_all = dim.size() == 1;
  for (const AxisPart& part : AxesOf(dim)) {
    proto.add_axes(part.axis);
    axes_say_all &= part.size == TensorDistAttr::kWholeAxis && part.stride == 1;
  }
  if (axes_say_all) return;
  for (const Piece& piece : dim) {
    DimSplitProto::Piece& written = *proto.add_pieces();
    written.set_size(piece.size);
    Write(piece.axes, *written.mutable_axes());
  }
}

// The older form has another wire type, so it arrives as unknown fields.
std::vector<int64_t> OlderDimsMapping(const TensorDistAttrProto& proto) {
  std::vector<int64_t> mapping;
  for (int i = 0; i < proto.unknown_fields().field_count(); ++i) {
    const UnknownField& field = proto.unknown_fields().field(i);
    if (field.number() == TensorDistAttrProto::kDimsMappingFieldNumber &&
        field.type() == UnknownField::TYPE_VARINT) {
      mapping.push_back(static_cast<int64_t>(field.varint()));
    }
  }
  return mapping;
}

void ReadDims(const TensorDistAttrProto& proto, TensorDistAttr& attr) {
  if (proto.dims_mapping().empty()) {
    attr.set_dims_mapping(OlderDimsMapping(proto));
    return;
  }
  std::vector<std::vector<int64_t>> mapping;
  for (const DimSplitProto& dim : proto.dims_mapping()) {
    mapping.emplace_back(dim.axes().begin(), dim.axes().end());
  }
  attr.set_multi_dims_mapping(mapping);
  std::vector<DimLayout> dims = attr.dims();
  for (int dim = 0; dim < proto.dims_mapping_size(); ++dim) {
    if (!proto.dims_mapping(dim).pieces().empty()) dims[dim].clear();
    for (const DimSplitProto::Piece& piece : proto.dims_mapping(dim).pieces()) {
      dims[dim].push_back({piece.size(), Read(piece.axes())});
    }
  }
  attr.set_dims(std::move(dims));
}

void Write(const TensorDistAttr& attr, TensorDistAttrProto& proto) {
  Write(attr.process_mesh(), *proto.mutable_process_mesh());
  for (const DimLayout& dim : attr.dims()) {
    Write(dim, *proto.add_dims_mapping());
  }
  proto.set_batch_dim(attr.batch_dim());
  for (bool dynamic : attr.dynamic_dims()) proto.add_dynamic_dims(dynamic);
  proto.set_chunk_id(attr.chunk_id());
  if (attr.is_partial()) {
    Write(attr.partial_axes(), *proto.mutable_partial());
    proto.set_reduction(static_cast<int>(attr.partial_reduction()));
  }
  for (const std::string& field : attr.annotated()) proto.add_annotated(field);
}

absl::StatusOr<TensorDistAttr> Read(const TensorDistAttrProto& proto) {
  if (proto.reduction() < 0 ||
      proto.reduction() > static_cast<int>(Reduction::kMin)) {
    return absl::InvalidArgumentError(
        absl::StrCat("unknown partial reduction ", proto.reduction()));
  }
  REGATTA_ASSIGN_OR_RETURN(ProcessMesh mesh, Read(proto.process_mesh()));
  TensorDistAttr attr;
  attr.set_process_mesh(std::move(mesh));
  ReadDims(proto, attr);
  attr.set_batch_dim(proto.batch_dim());
  attr.set_dynamic_dims(
      {proto.dynamic_dims().begin(), proto.dynamic_dims().end()});
  attr.set_chunk_id(proto.chunk_id());
  attr.set_partial_axes(Read(proto.partial()),
                        static_cast<Reduction>(proto.reduction()));
  for (const std::string& field : proto.annotated()) attr.mark_annotated(field);
  return attr;
}

void Write(const TensorDistAttrs& attrs,
           RepeatedPtrField<NamedTensorDistAttrProto>& protos) {
  for (const auto& [name, attr] : attrs) {
    NamedTensorDistAttrProto& proto = *protos.Add();
    proto.set_name(name);
    Write(attr, *proto.mutable_tensor_dist_attr());
  }
}

void Write(const OperatorDistAttr& attr, OperatorDistAttrProto& proto) {
  Write(attr.input_dist_attrs(), *proto.mutable_input_dist_attrs());
  Write(attr.output_dist_attrs(), *proto.mutable_output_dist_attrs());
  Write(attr.process_mesh(), *proto.mutable_process_mesh());
  proto.set_impl_type(attr.impl_type());
  proto.set_impl_idx(attr.impl_idx());
  proto.set_chunk_id(attr.chunk_id());
  if (attr.op_type() != proto.op_type()) proto.set_op_type(attr.op_type());
  if (attr.is_recompute()) proto.set_is_recompute(true);
  if (attr.execution_stream() != proto.execution_stream()) {
    proto.set_execution_stream(attr.execution_stream());
  }
  if (attr.scheduling_priority() != 0) {
    proto.set_scheduling_priority(attr.scheduling_priority());
  }
  for (const std::string& field : attr.annotated()) proto.add_annotated(field);
}

// The tensors come last and are assigned in place, so that the op's mesh and
// annotations do not overwrite theirs.
absl::StatusOr<OperatorDistAttr> Read(const OperatorDistAttrProto& proto) {
  REGATTA_ASSIGN_OR_RETURN(ProcessMesh mesh, Read(proto.process_mesh()));
  OperatorDistAttr attr;
  attr.set_process_mesh(std::move(mesh));
  attr.set_impl_type(proto.impl_type());
  attr.set_impl_idx(proto.impl_idx());
  attr.set_chunk_id(proto.chunk_id());
  attr.set_op_type(proto.op_type());
  attr.set_is_recompute(proto.is_recompute());
  attr.set_execution_stream(proto.execution_stream());
  attr.set_scheduling_priority(proto.scheduling_priority());
  for (const std::string& field : proto.annotated()) attr.mark_annotated(field);
  for (const NamedTensorDistAttrProto& input : proto.input_dist_attrs()) {
    attr.set_input_dist_attr(input.name(), {});
    REGATTA_ASSIGN_OR_RETURN(*attr.mutable_input_dist_attr(input.name()),
                             Read(input.tensor_dist_attr()));
  }
  for (const NamedTensorDistAttrProto& output : proto.output_dist_attrs()) {
    attr.set_output_dist_attr(output.name(), {});
    REGATTA_ASSIGN_OR_RETURN(*attr.mutable_output_dist_attr(output.name()),
                             Read(output.tensor_dist_attr()));
  }
  return attr;
}

template <typename Proto, typename Value>
std::string Serialize(const Value& value) {
  Proto proto;
  Write(value, proto);
  return proto.SerializeAsString();
}

template <typename Proto>
auto Parse(std::string_view bytes) -> decltype(Read(Proto())) {
  Proto proto;
  if (proto.ParseFromString(bytes)) return Read(proto);
  return absl::InvalidArgumentError(
      absl::StrCat("the bytes are not a ", proto.GetTypeName()));
}

}  // namespace

std::string SerializeToString(const ProcessMesh& mesh) {
  return Serialize<ProcessMeshProto>(mesh);
}

std::string SerializeToString(const TensorDistAttr& attr) {
  return Serialize<TensorDistAttrProto>(attr);
}

std::string SerializeToString(const OperatorDistAttr& attr) {
  return Serialize<OperatorDistAttrProto>(attr);
}

absl::StatusOr<ProcessMesh> ParseProcessMesh(std::string_view bytes) {
  return Parse<ProcessMeshProto>(bytes);
}

absl::StatusOr<TensorDistAttr> ParseTensorDistAttr(std::string_view bytes) {
  return Parse<TensorDistAttrProto>(bytes);
}

absl::StatusOr<OperatorDistAttr> ParseOperatorDistAttr(std::string_view bytes) {
  return Parse<OperatorDistAttrProto>(bytes);
}

}  // namespace regatta
