#ifndef REGATTA_OPS_DECODE_DECODE_STEP_H_
#define REGATTA_OPS_DECODE_DECODE_STEP_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "ir/core/function.h"
#include "ir/core/module.h"

namespace regatta::ops {

inline constexpr std::string_view kLastInput = "regatta.last";

// The step that reads `count` more tokens of each row, from a causal model's
// `forward` pass, which takes only tokens [B,T] and gives only logits [B,T,V].
//
// Its inputs are the tokens [B,count], their int64 kPositionsInput [B,count]
// and kLastInput [B,1], which says which of them to give the logits [B,1,V] of.
// Those are the ones that `forward` gives if this and earlier steps have read
// all of the row's positions up to there. Reading a position again replaces its
// token. The state is a cache of T positions for each attention's keys and
// values.
//
// Any other op that mixes positions or rows is refused by name, as is a table
// of fewer than T positions.
absl::StatusOr<ir::Module> DeriveDecodeStep(const ir::Function& forward,
                                            int64_t count);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DECODE_DECODE_STEP_H_
