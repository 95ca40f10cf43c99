#ifndef REGATTA_AUTO_PARALLEL_FACTORS_RING_SPLIT_H_
#define REGATTA_AUTO_PARALLEL_FACTORS_RING_SPLIT_H_

#include <optional>
#include <vector>

#include "auto_parallel/factors/assignment.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/reshard/step.h"
#include "ir/core/function.h"
#include "ops/defs/signature.h"

namespace regatta {

// An operand or a result of an op that runs round a ring.
struct RingTensor {
  // Whether it goes round the ring. If not, it stays with its rows.
  bool travels() const { return row_dim < 0 && column_dim >= 0; }

  // The dimension that the ring's devices split, or -1.
  int split_dim() const { return row_dim >= 0 ? row_dim : column_dim; }

  Layout layout;
  int row_dim = -1;
  int column_dim = -1;  // Whole, if the tensor has rows too.
};

// How an op whose ring factor is split runs, for partitioning and for pricing.
struct RingSplit {
  // Where the blocks are after `turn` turns. Outside the op they are at {}.
  RingPlace At(int turn) const { return {is_zigzag, turn}; }

  // For a tensor that has a split_dim.
  ReshardStep Move(const RingTensor& tensor, RingPlace from,
                   RingPlace to) const;

  int factor = 0;  // These two are as in ops::Ring.
  int columns = 0;
  Piece piece;
  int devices = 1;
  bool is_zigzag = false;
  int turns = 1;  // How many blocks each device reads, with its own.
  std::vector<RingTensor> operands;
  std::vector<RingTensor> results;
};

std::optional<RingSplit> RingSplitOf(const ir::Op& op,
                                     const ops::Signature& signature,
                                     const Assignment& assignment);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_FACTORS_RING_SPLIT_H_
