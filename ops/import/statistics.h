#ifndef REGATTA_OPS_IMPORT_STATISTICS_H_
#define REGATTA_OPS_IMPORT_STATISTICS_H_

// Batch norm updates its running statistics in place, which a program that was
// saved for inference does not show. In training, these follow which values
// share a statistic's memory, as they do in Paddle's dynamic graph.

#include "ops/import/training_mode.h"
#include "ops/import/value.h"
#include "ops/import/walker.h"

namespace regatta::ops::lowering {

// A running mean or variance, with the updates of its earlier uses.
class Running {
 public:
  Running(const Walker& walker, Value given);

  Value value() const { return value_; }
  void Update(Value batch, Value momentum);

 private:
  TrainingMode* training_;
  Value value_;
  ir::ValueId first_ = ir::kNoValue;
};

bool IsStatistic(const TrainingMode& training, Value value);

// Before an op is lowered: binds the statistics among its operands to their
// newest contents. Returns those operands that could be statistics.
Values ShowUpdates(Walker& walker, const ir::Node& op);

// Afterwards: a view shares its operand's updates, and a copy such as `x * 1`,
// which has folded to its operand, becomes a value of its own.
void TellViewsFromCopies(Walker& walker, const OpDesc& op,
                         const Values& operands);

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_STATISTICS_H_
