#include "auto_parallel/dist_attr/operator_dist_attr.h"

#include <tuple>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "framework/base/status_macros.h"
#include "framework/block_desc.h"
#include "framework/op_desc.h"

namespace regatta {
namespace {

enum class Side : uint8_t { kInput, kOutput };

std::string Describe(Side side, std::string_view name) {
  return absl::StrCat(side == Side::kInput ? "input '" : "output '", name, "'");
}

std::vector<std::string> NamesOf(const OpDesc& op, Side side) {
  return side == Side::kInput ? op.InputArgumentNames()
                              : op.OutputArgumentNames();
}

// Null where the var has no shape to distribute.
const VarDesc* FindVar(const OpDesc& op, Side side, std::string_view name) {
  if (op.block() == nullptr) return nullptr;
  if (side == Side::kInput && op.type() == "create_py_reader") return nullptr;
  return op.block()->FindVarRecursive(name);
}

TensorDistAttrs ReplicatedAttrs(const OpDesc& op, Side side) {
  TensorDistAttrs attrs;
  for (const std::string& name : NamesOf(op, side)) {
    const VarDesc* var = FindVar(op, side, name);
    attrs[name] = var != nullptr ? TensorDistAttr(*var) : TensorDistAttr();
  }
  return attrs;
}

template <typename Attrs>
auto* FindAttr(Attrs& attrs, std::string_view name) {
  const auto entry = attrs.find(name);
  return entry != attrs.end() ? &entry->second : nullptr;
}

absl::Status Rename(TensorDistAttrs& attrs, Side side, std::string_view from,
                    std::string_view to) {
  const auto entry = attrs.find(from);
  if (entry == attrs.end()) {
    return absl::NotFoundError(
        absl::StrCat("there is no ", Describe(side, from), " to rename"));
  }
  auto node = attrs.extract(entry);
  attrs.insert_or_assign(std::string(to), std::move(node.mapped()));
  return absl::OkStatus();
}

absl::Status VerifyTensor(std::string_view name, const TensorDistAttr& attr,
                          const ProcessMesh& mesh, const OpDesc* op,
                          Side side) {
  if (attr.process_mesh() != mesh) {
    return absl::InvalidArgumentError(
        absl::StrCat(Describe(side, name), " is not on the op's process_mesh"));
  }
  if (op != nullptr && !absl::c_linear_search(NamesOf(*op, side), name)) {
    return absl::InvalidArgumentError(
        absl::StrCat(op->type(), " has no ", Describe(side, name)));
  }
  const VarDesc* var = op != nullptr ? FindVar(*op, side, name) : nullptr;
  const Shape shape = var != nullptr ? DistributedShapeOf(*var)
                                     : Shape(attr.dims().size(), kUnknownSize);
  return Annotate(attr.verify(shape), Describe(side, name));
}

std::string AttrsText(const TensorDistAttrs& attrs) {
  const auto append = [](std::string* text, const auto& entry) {
    absl::StrAppend(text, "\n    ", entry.first, ": ", entry.second.ToString());
  };
  return absl::StrCat("{", absl::StrJoin(attrs, ",", append), "}");
}

}  // namespace

OperatorDistAttr::OperatorDistAttr(const OpDesc& op)
    : inputs_(ReplicatedAttrs(op, Side::kInput)),
      outputs_(ReplicatedAttrs(op, Side::kOutput)),
      op_type_(op.type()) {}

const TensorDistAttr* OperatorDistAttr::input_dist_attr(
    std::string_view name) const {
  return FindAttr(inputs_, name);
}

const TensorDistAttr* OperatorDistAttr::output_dist_attr(
    std::string_view name) const {
  return FindAttr(outputs_, name);
}

TensorDistAttr* OperatorDistAttr::mutable_input_dist_attr(
    std::string_view name) {
  return FindAttr(inputs_, name);
}

TensorDistAttr* OperatorDistAttr::mutable_output_dist_attr(
    std::string_view name) {
  return FindAttr(outputs_, name);
}

void OperatorDistAttr::set_input_dist_attr(std::string_view name,
                                           TensorDistAttr attr) {
  attr.set_process_mesh(process_mesh_);
  inputs_.insert_or_assign(std::string(name), std::move(attr));
}

void OperatorDistAttr::set_output_dist_attr(std::string_view name,
                                            TensorDistAttr attr) {
  attr.set_process_mesh(process_mesh_);
  outputs_.insert_or_assign(std::string(name), std::move(attr));
}

absl::Status OperatorDistAttr::rename_input(std::string_view from,
                                            std::string_view to) {
  return Rename(inputs_, Side::kInput, from, to);
}

absl::Status OperatorDistAttr::rename_output(std::string_view from,
                                             std::string_view to) {
  return Rename(outputs_, Side::kOutput, from, to);
}

void OperatorDistAttr::set_process_mesh(ProcessMesh mesh) {
  process_mesh_ = std::move(mesh);
  for (TensorDistAttrs* attrs : {&inputs_, &outputs_}) {
    for (auto& [name, attr] : *attrs) attr.set_process_mesh(process_mesh_);
  }
}

bool OperatorDistAttr::is_annotated(std::string_view field) const {
  return annotated_.contains(field);
}

void OperatorDistAttr::mark_annotated(std::string_view field) {
  annotated_.emplace(field);
  if (field != "process_mesh") return;
  for (TensorDistAttrs* attrs : {&inputs_, &outputs_}) {
    for (auto& [name, attr] : *attrs) attr.mark_annotated(field);
  }
}

void OperatorDistAttr::clear_annotated() {
  annotated_.clear();
  for (TensorDistAttrs* attrs : {&inputs_, &outputs_}) {
    for (auto& [name, attr] : *attrs) attr.clear_annotated();
  }
}

absl::Status OperatorDistAttr::verify_input_dist_attr(
    std::string_view name, const TensorDistAttr& attr, const OpDesc* op) const {
  return VerifyTensor(name, attr, process_mesh_, op, Side::kInput);
}

absl::Status OperatorDistAttr::verify_output_dist_attr(
    std::string_view name, const TensorDistAttr& attr, const OpDesc* op) const {
  return VerifyTensor(name, attr, process_mesh_, op, Side::kOutput);
}

absl::Status OperatorDistAttr::verify_process_mesh(
    const ProcessMesh& mesh) const {
  for (const Side side : {Side::kInput, Side::kOutput}) {
    for (const auto& [name, attr] : side == Side::kInput ? inputs_ : outputs_) {
      REGATTA_RETURN_IF_ERROR(
          Annotate(attr.verify_process_mesh(mesh), Describe(side, name)));
    }
  }
  return absl::OkStatus();
}

absl::Status OperatorDistAttr::verify_annotated(
    const AnnotatedFields& annotated) {
  return VerifyFieldNames(
      annotated,
      {"process_mesh", "op_type", "impl_type", "impl_idx", "chunk_id",
       "is_recompute", "execution_stream", "scheduling_priority"});
}

absl::Status OperatorDistAttr::verify(const OpDesc* op) const {
  for (const auto& [name, attr] : inputs_) {
    REGATTA_RETURN_IF_ERROR(verify_input_dist_attr(name, attr, op));
  }
  for (const auto& [name, attr] : outputs_) {
    REGATTA_RETURN_IF_ERROR(verify_output_dist_attr(name, attr, op));
  }
  return verify_annotated(annotated_);
}

std::string OperatorDistAttr::ToString() const {
  return absl::StrCat("{op_type: ", op_type_, ", process_mesh: {",
                      process_mesh_.empty() ? "" : process_mesh_.ToString(),
                      "}, impl_type: ", impl_type_, ", impl_idx: ", impl_idx_,
                      ", chunk_id: ", chunk_id_,
                      ",\n  is_recompute: ", is_recompute_ ? "true" : "false",
                      ", execution_stream: ", execution_stream_,
                      ", scheduling_priority: ", scheduling_priority_,
                      ", annotated: [", absl::StrJoin(annotated_, ", "),
                      "],\n  inputs: ", AttrsText(inputs_),
                      ",\n  outputs: ", AttrsText(outputs_), "}");
}

bool OperatorDistAttr::operator==(const OperatorDistAttr& other) const {
  const auto fields = [](const OperatorDistAttr& attr) {
    return std::tie(attr.inputs_, attr.outputs_, attr.process_mesh_,
                    attr.op_type_, attr.impl_type_, attr.impl_idx_,
                    attr.chunk_id_, attr.is_recompute_, attr.execution_stream_,
                    attr.scheduling_priority_);
  };
  return fields(*this) == fields(other);
}

}  // namespace regatta
