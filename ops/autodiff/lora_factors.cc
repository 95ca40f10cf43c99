#include "ops/autodiff/lora_factors.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "framework/io/convert.h"
#include "framework/io/find_weight.h"
#include "framework/io/peft_adapter.h"
#include "ops/autodiff/lora.h"
#include "ops/defs/example.h"
#include "ops/passes/evaluate.h"

namespace regatta::ops {
namespace {

constexpr int64_t kMaxLoraRank = 4096;
constexpr double kMaxLoraAlpha = 1e9;

// PEFT's Kaiming-uniform start, whose slope of sqrt(5) gives this bound.
Tensor DrawA(const TensorType& type, const std::string& name, int64_t seed) {
  const double bound = 1 / std::sqrt(static_cast<double>(type.shape.back()));
  const uint64_t key =
      MixBits(MixBits(seed) + static_cast<uint32_t>(absl::ComputeCrc32c(name)));
  std::vector<double> numbers(type.num_elements());
  for (size_t i = 0; i < numbers.size(); ++i) {
    const uint64_t bits = MixBits(MixBits(key + i) ^ key);
    numbers[i] = bound * (static_cast<double>(bits >> 11) * 0x1p-52 - 1);
  }
  return Tensor::FromDoubles(type, numbers);
}

absl::Status CheckBaseCopies(const Model& model, const MappedAdapter& adapter) {
  if (adapter.base_copies.empty()) return absl::OkStatus();
  REGATTA_ASSIGN_OR_RETURN(const std::vector<NamedTensor> weights,
                           MapWeights(model));
  for (const auto& [name, copy] : adapter.base_copies) {
    const auto base = std::ranges::find(
        weights, FindBaseWeight(model, name)->name, &NamedTensor::name);
    // PEFT may have loaded the model in another dtype.
    const auto loaded = ConvertSafely(base->tensor.Clone(), copy.dtype());
    if (loaded.ok() && *loaded == copy.Clone()) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(adapter.weights_path, ": its factors are for a '", name,
                     "' that differs from the one in ", model.weights_path));
  }
  return absl::OkStatus();
}

absl::Status ReadAdapter(const Model& model, const std::string& folder,
                         const std::vector<ModelTensor>& parameters,
                         const ir::Module& module,
                         std::map<std::string, Tensor>& values) {
  REGATTA_ASSIGN_OR_RETURN(const MappedAdapter adapter,
                           OpenAdapter(folder, model));
  REGATTA_RETURN_IF_ERROR(CheckBaseCopies(model, adapter));
  for (const auto& [name, tensor] : adapter.tensors) {
    const std::string place =
        absl::StrCat(adapter.weights_path, ": '", name, "'");
    if (!module.trainable.contains(name)) {
      return absl::InvalidArgumentError(
          place + " would be lost, since this run does not train it");
    }
    const TensorType& type = FindWeight(parameters, name)->type;
    if (tensor.shape() != type.shape) {
      return absl::InvalidArgumentError(
          absl::StrCat(place, " is ", ShapeToString(tensor.shape()),
                       ", but the model needs ", ShapeToString(type.shape)));
    }
    absl::StatusOr<Tensor> value = ConvertSafely(tensor.Clone(), type.dtype);
    REGATTA_RETURN_IF_ERROR(Annotate(value.status(), place));
    values[name] = *std::move(value);
  }
  return adapter.file->CheckUnchanged();
}

}  // namespace

absl::Status TakeFromAdapter(const Model& model, LossOptions& options) {
  LoraOptions& lora = options.lora;
  if (lora.adapter.empty()) return absl::OkStatus();
  REGATTA_ASSIGN_OR_RETURN(const MappedAdapter adapter,
                           OpenAdapter(lora.adapter, model));
  if (lora.rank != 0 && lora.rank != adapter.rank) {
    return absl::InvalidArgumentError(absl::StrCat("--lora is ", lora.rank,
                                                   ", but ", lora.adapter,
                                                   " has rank ", adapter.rank));
  }
  lora.rank = adapter.rank;
  lora.alpha = lora.alpha.value_or(adapter.alpha);
  lora.dropout = lora.dropout.value_or(adapter.dropout);
  if (lora.targets.empty()) {
    lora.targets.assign(adapter.targets.begin(), adapter.targets.end());
  }
  for (const std::string& weight : adapter.whole) {
    if (std::ranges::count(options.trainable, weight) == 0) {
      options.trainable.push_back(weight);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckLoraOptions(const LoraOptions& options) {
  const double alpha = options.alpha.value_or(1);
  const double dropout = options.dropout.value_or(0);
  std::string fault;
  if (options.rank == 0) {
    if (options.alpha || options.dropout || !options.targets.empty()) {
      fault = "LoRA needs a rank, such as --lora=8";
    }
  } else if (options.rank < 0 || options.rank > kMaxLoraRank) {
    fault = absl::StrCat("LoRA's rank must be from 1 to ", kMaxLoraRank);
  } else if (std::isnan(alpha) || alpha <= 0 || alpha > kMaxLoraAlpha) {
    fault = absl::StrCat("LoRA's alpha must be above 0 and at most ",
                         kMaxLoraAlpha);
  } else if (std::isnan(dropout) || dropout < 0 || dropout >= 1) {
    fault = "LoRA's dropout must be at least 0 and below 1";
  }
  return fault.empty() ? absl::OkStatus() : absl::InvalidArgumentError(fault);
}

std::vector<ModelTensor> ParametersWithFactors(
    const Model& model, absl::Span<const LoraTarget> targets, int64_t rank) {
  std::vector<ModelTensor> parameters = model.parameters;
  for (const auto& [weight, a, b, is_in_by_out] : targets) {
    const FactorTypes types =
        TypesOfFactors(FindBaseWeight(model, weight)->type, is_in_by_out, rank);
    parameters.push_back({a, a, types.a});
    parameters.push_back({b, b, types.b});
  }
  std::ranges::sort(parameters, {}, &ModelTensor::name);
  return parameters;
}

absl::StatusOr<std::map<std::string, Tensor>> FirstLoraValues(
    const Model& model, const LossOptions& options,
    absl::Span<const LoraTarget> targets, const ir::Module& module) {
  const std::vector<ModelTensor> parameters =
      ParametersWithFactors(model, targets, options.lora.rank);
  std::map<std::string, Tensor> values;
  if (!options.lora.adapter.empty()) {
    REGATTA_RETURN_IF_ERROR(
        ReadAdapter(model, options.lora.adapter, parameters, module, values));
  }
  for (const LoraTarget& target : targets) {
    if (values.contains(target.a)) continue;
    values[target.a] =
        DrawA(FindWeight(parameters, target.a)->type, target.a, options.seed);
    values[target.b] = Tensor::Full(FindWeight(parameters, target.b)->type, 0);
  }
  return values;
}

absl::StatusOr<Tensor> MergeFactors(const Tensor& weight, const Tensor& a,
                                    const Tensor& b, double scale,
                                    bool is_in_by_out) {
  // Transposing a factor first keeps the product's inner loop contiguous.
  std::vector<Tensor> right = {a};
  if (is_in_by_out) {
    Ints perm(b.rank());
    std::iota(perm.begin(), perm.end(), 0);
    std::swap(perm.end()[-2], perm.back());
    REGATTA_ASSIGN_OR_RETURN(right,
                             EvaluateOp("transpose", {b}, {{"perm", perm}}));
  }
  REGATTA_ASSIGN_OR_RETURN(
      right,
      EvaluateOp("mul", {right[0], Tensor::Full({a.dtype(), {}}, scale)}));
  REGATTA_ASSIGN_OR_RETURN(
      std::vector<Tensor> sum,
      EvaluateOp("matmul", {is_in_by_out ? a : b, right[0]},
                 {{"transpose_a", is_in_by_out}}));
  REGATTA_ASSIGN_OR_RETURN(const Tensor wide, ConvertSafely(weight, a.dtype()));
  REGATTA_ASSIGN_OR_RETURN(sum, EvaluateOp("add", {wide, sum[0]}));
  return ConvertSafely(sum[0], weight.dtype());
}

}  // namespace regatta::ops
