#ifndef REGATTA_OPS_AUTODIFF_LORA_H_
#define REGATTA_OPS_AUTODIFF_LORA_H_

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "framework/io/model.h"
#include "ir/core/function.h"
#include "ops/autodiff/lora_options.h"

namespace regatta::ops {

// The weights that LoRA may adapt, as far as their names and types tell.
struct LoraCandidates {
  // For each glob, the float matrices that it matches. Without globs, one list
  // has all of them.
  std::vector<std::vector<std::string>> matches;

  std::set<std::string> trained;  // Those that --trainable names.
  std::set<std::string> frozen;   // Those that --frozen names.

  // The table that a language model's head is tied to, if any. Its matmul is
  // a candidate under the head's name.
  std::string tied_table;

  // Whether they are a training's targets, and the function evaluates it. Each
  // that it reads is then adapted, without dropout.
  bool evaluates = false;
};

// A stack of matrices has stacks of factors.
struct FactorTypes {
  TensorType a;  // [..., rank, in]
  TensorType b;  // [..., out, rank]
};
FactorTypes TypesOfFactors(const TensorType& weight, bool is_in_by_out,
                           int64_t rank);

// It sets `matches` and `tied_table`.
absl::StatusOr<LoraCandidates> MatchLoraTargets(const Model& model,
                                                const LoraOptions& options);

// Chooses among the candidates, and adds their factors to `function` as
// parameters. Output 0 is the loss, and there is no dead code. A product's name
// goes to its sum with the factors' product.
absl::StatusOr<std::vector<LoraTarget>> AddLora(
    const LoraCandidates& candidates, const LoraOptions& options, int64_t seed,
    ir::Function& function);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_AUTODIFF_LORA_H_
