#ifndef REGATTA_RUNTIME_STEP_STEP_RESULT_H_
#define REGATTA_RUNTIME_STEP_STEP_RESULT_H_

#include <set>
#include <string>
#include <vector>

#include "framework/base/tensor.h"

namespace regatta {

struct StepResult {
  double loss = 0;           // The same on every rank.
  double gradient_norm = 0;  // Before clipping. 0 unless it is needed.

  // False if the loss or a gradient is not finite, or a statistic has become
  // NaN. There is then no update.
  bool applied = true;

  double gradient_scale = 1;        // The ranks hold the gradients without it.
  std::set<std::string> unreached;  // The trained weights that got none.

  // Of inference: this rank's shards of the results, for each microbatch in
  // turn, in the host's memory. The device's next run may overwrite them,
  // though they may be its inputs.
  std::vector<Tensor> shards;

  // The time that went on cutting the inputs, and on copies between the host
  // and a GPU.
  double copy_seconds = 0;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_STEP_STEP_RESULT_H_
