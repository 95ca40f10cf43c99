// A .json or .pdmodel, from its bytes to core ops.

#include <algorithm>
#include <string>
#include <vector>

#include "framework/base/status_macros.h"
#include "framework/io/model.h"
#include "framework/io/prune.h"
#include "framework/program_proto.h"
#include "ops/import/import.h"
#include "ops/passes/verify.h"
#include "tests/fuzz/small_model.h"
#include "tests/fuzz/target.h"

namespace regatta::fuzz {
namespace {

void AddOp(BlockDesc& block, const std::string& type,
           const std::vector<OpDesc::Slot>& inputs, const OpDesc::Slot& output,
           const std::vector<OpDesc::NamedAttribute>& attrs) {
  OpDesc& op = *block.AppendOp(OpDesc(type));
  for (const auto& [slot, vars] : inputs) op.SetInput(slot, vars);
  op.SetOutput(output.name, output.vars);
  for (const std::string& var : output.vars) block.Var(var);
  for (const auto& [name, value] : attrs) op.SetAttr(name, value);
}

absl::StatusOr<std::string> LegacyProgram() {
  using List = std::vector<int32_t>;
  ProgramDesc program;
  BlockDesc& block = *program.mutable_block(0);
  block.Var("image")->set_shape({-1, 2, 6, 6});
  block.Var("filter")->set_shape({4, 2, 3, 3});
  block.Var("filter")->set_persistable(true);
  AddOp(block, "feed", {}, {"Out", {"image"}}, {{"col", 0}});
  AddOp(block, "conv2d", {{"Input", {"image"}}, {"Filter", {"filter"}}},
        {"Output", {"a"}},
        {{"strides", List{1, 1}},
         {"paddings", List{1, 1}},
         {"dilations", List{1, 1}},
         {"groups", 1}});
  AddOp(block, "pool2d", {{"X", {"a"}}}, {"Out", {"b"}},
        {{"pooling_type", std::string("max")},
         {"ksize", List{2, 2}},
         {"strides", List{2, 2}},
         {"paddings", List{0, 0}}});
  AddOp(block, "reshape2", {{"X", {"b"}}}, {"Out", {"c"}},
        {{"shape", List{0, -1}}});
  AddOp(block, "split", {{"X", {"c"}}}, {"Out", {"d", "e"}},
        {{"num", 2}, {"axis", 1}, {"sections", List{}}});
  AddOp(block, "matmul_v2", {{"X", {"d"}}, {"Y", {"e"}}}, {"Out", {"f"}},
        {{"trans_x", false}, {"trans_y", true}});
  AddOp(block, "fetch", {{"X", {"f"}}}, {"Out", {"fetch"}}, {{"col", 0}});
  return SerializeProgram(program);
}

absl::StatusOr<Seeds> MakeSeeds(const std::string& folder) {
  REGATTA_ASSIGN_OR_RETURN(const std::string legacy, LegacyProgram());
  return Seeds{SmallModel(), legacy};
}

absl::Status CheckWritesBack(const ProgramDesc& program) {
  REGATTA_ASSIGN_OR_RETURN(const std::string once, SerializeProgram(program));
  REGATTA_ASSIGN_OR_RETURN(const ProgramDesc again, ParseProgram(once));
  return Expect(SerializeProgram(again).value_or("") == once,
                "a program that we wrote reads back the same");
}

// As `train --export-outputs` does, for the last output.
absl::Status CheckPrunes(const Model& model, std::string_view bytes,
                         const std::string& folder) {
  if (model.outputs.empty()) return absl::OkStatus();
  const std::string& output = model.outputs.back().name;
  REGATTA_ASSIGN_OR_RETURN(const ProgramFile file,
                           PruneProgram(model, bytes, {output}));
  REGATTA_ASSIGN_OR_RETURN(const Model pruned,
                           LoadModel(Put(folder + "/pruned", file.contents)));
  return Expect(pruned.outputs.size() == 1 &&
                    pruned.outputs[0].name == output &&
                    pruned.parameters.size() == file.parameters.size(),
                "a pruned program has that output, and the weights it lists");
}

absl::Status Run(std::string_view bytes, const std::string& folder) {
  REGATTA_ASSIGN_OR_RETURN(const Model model,
                           LoadModel(Put(folder + "/program", bytes)));
  if (model.format == ModelFormat::kProgramDesc) {
    REGATTA_RETURN_IF_ERROR(ExpectOk(CheckWritesBack(model.program)));
  }
  ops::InputShapes shapes;
  for (const ModelTensor& input : model.inputs) {
    Shape& shape = shapes[input.name] = input.type.shape;
    std::ranges::replace(shape, kUnknownSize, 2);
  }
  REGATTA_ASSIGN_OR_RETURN(const ops::Segment stage,
                           ops::ImportFirstSegment(model, shapes));
  REGATTA_RETURN_IF_ERROR(ExpectOk(ops::Verify(stage.module.function)));
  return ExpectOk(CheckPrunes(model, bytes, folder));
}

}  // namespace

Target Programs() { return {MakeSeeds, Run}; }

}  // namespace regatta::fuzz
