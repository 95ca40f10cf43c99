#include "benchmarks/cost_model/workloads.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/io/model.h"
#include "ops/autodiff/import_loss.h"
#include "ops/models/decoder.h"
#include "ops/passes/builder.h"

namespace regatta::benchmarks {
namespace {

using models::Family;

struct Source {
  std::string name;
  ir::Module module;
  std::string tensor_pins;      // Megatron's recipe, or what is nearest to it.
  std::string_view token_pins;  // They split each row of the batch.
};

absl::StatusOr<Source> Decoder(std::string name, const models::Decoder& sizes,
                               const std::string& folder) {
  const std::string prefix = absl::StrCat(folder, "/", name);
  REGATTA_RETURN_IF_ERROR(models::WriteDecoder(sizes, prefix).status());
  REGATTA_ASSIGN_OR_RETURN(const Model model, LoadModel(prefix));
  REGATTA_ASSIGN_OR_RETURN(ops::ImportedLoss loss,
                           ops::ImportLoss(model, {}, {}));
  const std::string tensor_pins =
      sizes.family == Family::kGpt
          ? absl::StrCat("*.qkv.w=[_,(3,", sizes.hidden,
                         ":x)];*.fc.w=[_,x];*.proj.w=[x,_]")
      : sizes.experts > 0
          ? "*.mlp.gate.w=[x,_,_];*.mlp.up.w=[x,_,_];*.mlp.proj.w=[x,_,_]"
          : "*.q.w=[_,x];*.k.w=[_,x];*.v.w=[_,x];*.gate.w=[_,x];*.up.w=[_,x];"
            "*.proj.w=[x,_]";
  return Source{std::move(name), std::move(loss.module), tensor_pins,
                "ids=[_,x];labels=[_,x]"};
}

// Three residual stages, each half as high and twice as deep as the last.
absl::StatusOr<Source> ConvNet(int64_t batch) {
  Source source{"convnet", {}, "a*=[x,_,_,_];b*=[_,x,_,_]", "image=[_,_,x,_]"};
  ir::Function& function = source.module.function;
  ops::Builder builder(function);
  const auto conv = [&](const std::string& name, ir::ValueId x, int64_t filters,
                        int64_t stride) {
    const ir::ValueId weight = function.AddValue(
        {DataType::kFloat32, {filters, builder.Dim(x, 1), 3, 3}});
    function.parameters.push_back({name, weight});
    source.module.trainable.insert(name);
    return builder.Emit("conv", {x, weight},
                        {{"strides", Ints{stride, stride}},
                         {"dilations", Ints{1, 1}},
                         {"pads_before", Ints{1, 1}},
                         {"pads_after", Ints{1, 1}},
                         {"groups", 1}});
  };
  const auto relu = [&](ir::ValueId x) { return builder.Emit("relu", {x}); };
  ir::ValueId x = function.AddValue({DataType::kFloat32, {batch, 3, 96, 96}});
  function.inputs.push_back({"image", x});
  for (const int64_t depth : {48, 96, 192}) {
    x = relu(conv(absl::StrCat("down", depth), x, depth, 2));
    const ir::ValueId inner = relu(conv(absl::StrCat("a", depth), x, depth, 1));
    x = relu(builder.Emit(
        "add", {x, conv(absl::StrCat("b", depth), inner, depth, 1)}));
  }
  function.outputs.push_back(
      {"loss", builder.Emit("reduce_sum", {x}, {{"axes", Ints{0, 1, 2, 3}}})});
  REGATTA_RETURN_IF_ERROR(builder.status());
  return source;
}

absl::StatusOr<std::vector<Recipe>> RecipesFor(const Source& source,
                                               bool is_training, int ranks) {
  REGATTA_ASSIGN_OR_RETURN(const ProcessMesh mesh,
                           ProcessMesh::Create({ranks}));
  REGATTA_ASSIGN_OR_RETURN(const auto tensor, ParsePins(source.tensor_pins));
  REGATTA_ASSIGN_OR_RETURN(const auto tokens, ParsePins(source.token_pins));
  if (!is_training) {
    return std::vector<Recipe>{{"one device", {*ProcessMesh::Create({1})}},
                               {"data", {mesh}},
                               {"tensor", {mesh, tensor}},
                               {"within rows", {mesh, tokens}}};
  }
  return std::vector<Recipe>{
      {"data", {mesh}},
      {"ZeRO 1, 2 microbatches", {.mesh = mesh, .microbatches = 2, .zero = 1}},
      {"ZeRO 3", {.mesh = mesh, .zero = 3}},
      {"recomputed", {.mesh = mesh, .recompute = Recompute::kFull}},
      {"tensor", {mesh, tensor}},
      {"pipeline",
       {.mesh = mesh, .stage_axis = "x", .microbatches = int64_t{2} * ranks}}};
}

}  // namespace

absl::StatusOr<std::vector<Workload>> MakeWorkloads(int ranks,
                                                    const std::string& folder) {
  const int64_t batch = int64_t{2} * ranks;
  // Family, layers, hidden, heads, kv_heads, ffn, vocabulary, sequence, batch,
  // dropout and experts.
  const std::pair<std::string, models::Decoder> decoders[] = {
      {"gpt-long", {Family::kGpt, 4, 256, 4, 0, 0, 2048, 192, batch}},
      {"gpt-wide", {Family::kGpt, 2, 768, 12, 0, 0, 1024, 32, batch}},
      {"llama", {Family::kLlama, 2, 512, 8, 4, 0, 2048, 96, batch}},
      {"moe", {Family::kLlama, 2, 256, 4, 0, 0, 1024, 128, batch, 0, 4}}};
  std::vector<Source> sources;
  for (const auto& [name, sizes] : decoders) {
    REGATTA_ASSIGN_OR_RETURN(sources.emplace_back(),
                             Decoder(name, sizes, folder));
  }
  REGATTA_ASSIGN_OR_RETURN(sources.emplace_back(), ConvNet(2 * batch));
  std::vector<Workload> workloads;
  for (const bool is_training : {false, true}) {
    for (const Source& source : sources) {
      REGATTA_ASSIGN_OR_RETURN(std::vector<Recipe> recipes,
                               RecipesFor(source, is_training, ranks));
      workloads.push_back(
          {source.name, is_training, source.module, std::move(recipes)});
    }
  }
  return workloads;
}

}  // namespace regatta::benchmarks
