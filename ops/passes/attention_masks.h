#ifndef REGATTA_OPS_PASSES_ATTENTION_MASKS_H_
#define REGATTA_OPS_PASSES_ATTENTION_MASKS_H_

#include <compare>
#include <cstdint>
#include <optional>
#include <set>

#include "absl/types/span.h"
#include "framework/base/shape.h"
#include "ir/core/attrs.h"
#include "ir/core/function.h"
#include "ops/defs/attention.h"
#include "ops/passes/builder.h"
#include "ops/passes/definitions.h"

// From what a program does to attention's scores, to the op's masks.

namespace regatta::ops {

// One step on the way from the product to the softmax.
struct MaskTerm {
  enum class Kind : uint8_t {
    kAdd,             // `number` times `value` is added.
    kFillWhereFalse,  // The score becomes `number` where `value` is false.
    kFillWhereTrue,
  };

  std::partial_ordering operator<=>(const MaskTerm&) const = default;

  Kind kind = Kind::kAdd;
  ir::ValueId value = ir::kNoValue;
  double number = 1;
};

struct AttentionMasks {
  ir::Attrs attrs;
  AttentionOperands<ir::ValueId> operands;

  // If there is one, a bool [B?,S?,H?,1] of the queries to keep. The others
  // must become zeros, since the program replaces all their scores.
  std::optional<ir::ValueId> kept_queries;

  // Whether all of a query's keys may be masked by minus infinity.
  bool may_hide_rows = false;
};

// Whether the op can give the program's numbers, also in rows where every key
// is masked. `trained` has the inputs and weights that need gradients.
bool AreAttentionMasks(absl::Span<const MaskTerm> terms,
                       Definitions& definitions,
                       const std::set<ir::ValueId>& trained);

// Emits the masks for scores of [B,H,S,T], with a bias of `dtype`. The terms
// have four dimensions, and AreAttentionMasks has accepted them.
AttentionMasks EmitAttentionMasks(absl::Span<const MaskTerm> terms,
                                  const Shape& scores, DataType dtype,
                                  const std::set<ir::ValueId>& trained,
                                  Definitions& definitions, Builder& builder);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_PASSES_ATTENTION_MASKS_H_
