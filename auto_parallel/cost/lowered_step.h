#ifndef REGATTA_AUTO_PARALLEL_COST_LOWERED_STEP_H_
#define REGATTA_AUTO_PARALLEL_COST_LOWERED_STEP_H_

#include <vector>

#include "auto_parallel/cost/trace.h"
#include "ir/core/function.h"
#include "ops/rewrite/target.h"

namespace regatta::cost {

// Winograd's packed filters are the transformed ones and the plain ones.
inline constexpr int kWinogradCopies = 5;

// A kernel, or one of the ops in a fused loop.
struct Piece {
  const ir::Op* op = nullptr;
  const ir::Function* function = nullptr;  // Holds `op`.
  int place = 0;   // The index of its kernel in the step.
  int traced = 0;  // The index of the op that it comes from, in the trace.

  // For its operands and then its results: the step's value, or kNoValue if it
  // stays inside the kernel; and its slot.
  ir::ValueIds values;
  ir::ValueIds slots;

  bool is_alias = false;    // It is alone, and so runs no kernel.
  bool is_product = false;  // It does the FLOPs of the traced op,
  int products = 1;         // with this many in all.

  // Of a product: how it takes its second operand, and how it multiplies.
  bool is_packed = false;
  bool is_winograd = false;
};

// A trace as LowerForTarget leaves it.
struct LoweredStep {
  // Takes the trace's function.
  LoweredStep(Trace& trace, const Target& target);
  LoweredStep(const LoweredStep&) = delete;
  LoweredStep& operator=(const LoweredStep&) = delete;

  const TracedOp& TracedOf(const Piece& piece) const {
    return trace.ops[piece.traced];
  }

  const Trace& trace;
  Target target;
  ir::Function function;
  ir::Function load;
  std::vector<bool> is_folded;  // For each traced value: it is known at load.
  std::vector<Piece> pieces;    // In order, and without constants.

  // The traced ops that have no piece, and do not run at load: a rewrite has
  // made them part of another op's kernel.
  std::vector<int> absorbed;

 private:
  int IndexOf(const ir::Op& op) const;
  void AddPieces(int place, const std::vector<bool>& is_weight);

  // One for each traced op. Rewrites pass origins on, which shows the owners.
  std::vector<ir::Origin> origins_;
};

}  // namespace regatta::cost

#endif  // REGATTA_AUTO_PARALLEL_COST_LOWERED_STEP_H_
