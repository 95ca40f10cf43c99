#ifndef REGATTA_AUTO_PARALLEL_STEP_MICROBATCH_H_
#define REGATTA_AUTO_PARALLEL_STEP_MICROBATCH_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/layout/layout.h"
#include "ir/core/function.h"
#include "ir/core/module.h"

namespace regatta {

// Where an input of a microbatch's function comes from.
struct MicrobatchInput {
  // An output of the prologue. The microbatches take equal parts of `axis`, in
  // order, or all take the whole tensor if it is -1.
  int source = 0;
  int axis = -1;
};

// The end of a loss that needs all microbatches first, such as the division by
// a count that depends on the weights. Only one of its sums has a gradient, so
// the microbatches can differentiate that, and be scaled afterwards.
struct LossEpilogue {
  // Its inputs are the whole batch's. Its parameters are the microbatches'
  // output 0 and then their outputs without a name, combined. It gives the
  // loss, and the factor for the gradients.
  ir::Function function;

  // How each parameter combines, where kSum means the mean.
  std::vector<Reduction> reductions;
};

// A batch as `count` microbatches, whose losses have its loss as their mean, or
// whose results are joined.
struct Microbatches {
  int64_t count = 1;

  // One microbatch's function. It keeps the names of the whole batch's.
  ir::Module module;
  std::vector<MicrobatchInput> inputs;

  // From the whole batch's inputs, without parameters: those inputs, and what
  // depends on all rows, such as the count of unmasked tokens.
  ir::Function prologue;

  std::optional<LossEpilogue> epilogue;

  // For each result of inference with several microbatches: which part of the
  // whole result each gives, as if they were the devices of a mesh of one axis.
  std::vector<Layout> result_parts;
};

// One microbatch, with `module` as it is.
Microbatches WholeBatch(ir::Module module);

// Splits the batch in time. The loss or the results are the whole batch's, each
// microbatch gives the whole batch's next state, and random ops keep their
// numbers. Where an op needs other microbatches' rows, there is a kCombineOp.
// Batch norm in training mode is refused, unless the module trains and
// `allow_batch_statistics` lets each microbatch use its own.
absl::StatusOr<Microbatches> SplitBatch(ir::Module module, int64_t count,
                                        bool allow_batch_statistics = false);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_STEP_MICROBATCH_H_
