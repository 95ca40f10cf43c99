#include "paddle2cinn/fusion/region_desc.h"

#include <cstdint>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "framework/attribute.h"
#include "framework/base/status_macros.h"
#include "framework/base/tensor.h"
#include "framework/program_desc.h"
#include "ir/core/attrs.h"
#include "ir/core/function.h"
#include "ir/core/to_attribute.h"
#include "paddle2cinn/desc/desc.h"
#include "paddle2cinn/desc/transform_desc.h"

namespace regatta {
namespace {

std::string VarName(ir::ValueId value) { return absl::StrCat("v", value); }

// A region's constants have one element, which a desc holds as a number.
Attribute RegionAttribute(const ir::Attr& attr) {
  if (attr.kind() != ir::Attr::Kind::kTensor) return ir::ToAttribute(attr);
  const Tensor& scalar = attr.AsTensor();
  if (IsFloat(scalar.dtype())) return scalar.ToDoubles()[0];
  return scalar.ToInts()[0];
}

OpDesc* AppendOp(std::string type, absl::Span<const ir::ValueId> inputs,
                 absl::Span<const ir::ValueId> outputs, BlockDesc& block) {
  const auto names = [](absl::Span<const ir::ValueId> values) {
    std::vector<std::string> result;
    for (const ir::ValueId value : values) result.push_back(VarName(value));
    return result;
  };
  OpDesc* op = block.AppendOp(OpDesc(std::move(type)));
  op->SetInput("X", names(inputs));
  op->SetOutput("Out", names(outputs));
  return op;
}

ProgramDesc ToProgram(const ir::Function& region) {
  ProgramDesc program;
  BlockDesc& block = *program.mutable_block(0);
  for (ir::ValueId value = 0; value < std::ssize(region.values); ++value) {
    const TensorType& type = region.TypeOf(value);
    VarDesc* var = block.Var(VarName(value));
    var->set_dtype(type.dtype);
    var->set_shape({type.shape.begin(), type.shape.end()});
  }
  for (const ir::Binding& input : region.inputs) {
    AppendOp("feed", {}, {input.value}, block);
  }
  for (const ir::Op& op : region.ops) {
    OpDesc* desc = AppendOp(op.type, op.inputs, op.outputs, block);
    for (const auto& [name, value] : op.attrs.entries()) {
      desc->SetAttr(name, RegionAttribute(value));
    }
  }
  for (const ir::Binding& output : region.outputs) {
    AppendOp("fetch", {output.value}, {}, block);
  }
  return program;
}

}  // namespace

absl::StatusOr<cinn::ProgramDesc> cinn::DescribeRegion(
    const ir::Function& region) {
  cinn::ProgramDesc desc;
  REGATTA_RETURN_IF_ERROR(TransformProgramDescToCinn(ToProgram(region), desc));
  return desc;
}

}  // namespace regatta
