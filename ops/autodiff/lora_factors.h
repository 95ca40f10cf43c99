#ifndef REGATTA_OPS_AUTODIFF_LORA_FACTORS_H_
#define REGATTA_OPS_AUTODIFF_LORA_FACTORS_H_

// The values of LoRA's factors, before training and after it.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "framework/io/model.h"
#include "ir/core/module.h"
#include "ops/autodiff/import_loss.h"
#include "ops/autodiff/lora_options.h"

namespace regatta::ops {

// Where `options` sets none, they get the rank, alpha, dropout and targets of
// their adapter. The weights that it trains whole become trainable.
absl::Status TakeFromAdapter(const Model& model, LossOptions& options);

absl::Status CheckLoraOptions(const LoraOptions& options);

// The model's parameters and the factors, sorted by name.
std::vector<ModelTensor> ParametersWithFactors(
    const Model& model, absl::Span<const LoraTarget> targets, int64_t rank);

// What training starts from in place of the model's files: all that the adapter
// holds, and for each other target an A that is uniform within 1 / sqrt(in) of
// zero, and a B of zeros. A depends only on the seed and its name.
absl::StatusOr<std::map<std::string, Tensor>> FirstLoraValues(
    const Model& model, const LossOptions& options,
    absl::Span<const LoraTarget> targets, const ir::Module& module);

// weight + scale B A, in the dtype of `weight`.
absl::StatusOr<Tensor> MergeFactors(const Tensor& weight, const Tensor& a,
                                    const Tensor& b, double scale,
                                    bool is_in_by_out);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_AUTODIFF_LORA_FACTORS_H_
