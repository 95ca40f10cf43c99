#ifndef REGATTA_OPS_IMPORT_CLASS_SCORES_H_
#define REGATTA_OPS_IMPORT_CLASS_SCORES_H_

#include <cstdint>
#include <optional>

#include "ir/core/function.h"
#include "ops/import/value.h"

namespace regatta::ops::lowering {

// What the ops that compute a classifier's output say about it.
struct ClassScores {
  // If it is a softmax or a log-softmax, however rearranged: logits of the same
  // shape that give it.
  std::optional<Value> logits;

  // It is some other function of softmaxes alone, such as their mean.
  bool mixes_softmaxes = false;

  // That of the softmax, or else the one along which the last layer with
  // weights put its features.
  std::optional<int64_t> axis;
};

// `output` is a value of `function`, to which this may append ops.
ClassScores TraceClassScores(const ir::Function& function, Value output);

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_CLASS_SCORES_H_
