#ifndef REGATTA_OPS_PASSES_ATTENTION_MATCH_H_
#define REGATTA_OPS_PASSES_ATTENTION_MATCH_H_

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "framework/base/shape.h"
#include "ir/core/function.h"
#include "ops/passes/attention_masks.h"

namespace regatta::ops {

// One attention, as a program spells it.
struct AttentionMatch {
  struct Matrices {
    ir::ValueId value = ir::kNoValue;
    bool is_transposed = false;  // Whether its tokens are its columns.
    Shape scores;                // Of its product, to which it is broadcast.
  };
  struct Dropout {
    double rate = 0;
    ir::Op random;
  };

  Matrices q;
  Matrices k;
  Matrices v;

  // Of the shapes that the scores take, the one with most dimensions.
  Shape scores;
  double scale = 1;

  std::vector<MaskTerm> masks;
  std::vector<Shape> masked_scores;  // For each mask.

  std::optional<Dropout> dropout;
  double result_scale = 1;  // Apart from dropout's own.
};

// By the index of the product with v. See AreAttentionMasks for `trained`.
std::map<size_t, AttentionMatch> MatchAttention(
    const ir::Function& function, const std::set<ir::ValueId>& trained);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_PASSES_ATTENTION_MATCH_H_
