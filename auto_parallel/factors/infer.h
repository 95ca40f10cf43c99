#ifndef REGATTA_AUTO_PARALLEL_FACTORS_INFER_H_
#define REGATTA_AUTO_PARALLEL_FACTORS_INFER_H_

#include "absl/types/span.h"
#include "auto_parallel/factors/assignment.h"
#include "auto_parallel/layout/layout.h"
#include "ops/defs/signature.h"

namespace regatta {

// The layouts that an op's tensors have, or are wanted in. A null or missing
// entry has no say.
struct KnownLayouts {
  absl::Span<const Layout* const> operands;
  absl::Span<const Layout* const> results;
};

// The valid assignment that keeps the most of what is known. With operands
// alone this is the op's forward rule; with results alone, its reverse rule.
// Where they disagree, results win, then larger operands, then earlier ones.
// Operands stay partial only where the op is linear in exactly those.
Assignment InferAssignment(const ops::Signature& signature,
                           const KnownLayouts& known);

// Splits `assignment` further towards `wanted`, the layout in which result
// number `result` is read, by axes that the op does not use yet. Each device
// then needs only part of what it needed before, so this adds no
// communication.
Assignment RefineAssignment(const ops::Signature& signature,
                            Assignment assignment, int result,
                            const Layout& wanted);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_FACTORS_INFER_H_
