#ifndef REGATTA_AUTO_PARALLEL_FACTORS_ASSIGNMENT_H_
#define REGATTA_AUTO_PARALLEL_FACTORS_ASSIGNMENT_H_

#include <vector>

#include "absl/types/span.h"
#include "auto_parallel/layout/layout.h"
#include "ops/defs/signature.h"

namespace regatta {

// One way to split an op. The layouts of all its tensors follow from this.
struct Assignment {
  // How each factor of the op's signature is split.
  std::vector<DimLayout> factors;

  // The axes over which partial operands pass through the op unreduced, and
  // the index into Signature::linear that allows it.
  Axes passed_partial;
  int linearity = -1;

  bool operator==(const Assignment&) const = default;
};

// Splits nothing.
Assignment ReplicatedAssignment(const ops::Signature& signature);

// What the operands must be brought to, and what the results then are.
Layout OperandLayout(const ops::Signature& signature,
                     const Assignment& assignment, int operand);
Layout ResultLayout(const ops::Signature& signature,
                    const Assignment& assignment, int result);

// Whether running the op on each shard gives the results' layouts: no whole
// factor is split, no axis is used twice, and reductions are of one kind.
bool IsValid(const ops::Signature& signature, const Assignment& assignment);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_FACTORS_ASSIGNMENT_H_
