#ifndef REGATTA_AUTO_PARALLEL_FACTORS_CHOOSE_H_
#define REGATTA_AUTO_PARALLEL_FACTORS_CHOOSE_H_

#include <cstdint>
#include <vector>

#include "auto_parallel/factors/assignment.h"
#include "auto_parallel/factors/infer.h"
#include "auto_parallel/layout/layout.h"
#include "ops/defs/signature.h"

// The choice of one op's split, for propagation and for the SPMD rules.
namespace regatta {

// What settles known layouts that no split can keep at once.
enum class Conflicts : uint8_t {
  // The split for which the fewest elements travel, counting the reduction of
  // partial results; then the one that moves the fewest now; then the finest.
  kLeastTraffic,
  // InferAssignment's order: results, then larger operands, then earlier ones.
  kLargestWins,
};

// Where a partial operand passes through an op that is linear in it.
enum class Partials : uint8_t {
  // Not if the results are larger, since there would be more to reduce. Nor
  // beside an operand that may be infinite: parts of 3 and 0, each multiplied
  // by an infinity, would sum to NaN.
  kExact,
  // For gradients, where an infinity is no more use than a NaN.
  kAlsoThroughProducts,
  kAlways,  // As in Paddle's rules.
};

// An operand that is added to a result. Where the result is a partial sum the
// operand must be one too, or every device would add it.
struct Addend {
  int operand = 0;
  int result = 0;
};

struct ChoiceOptions {
  Conflicts conflicts = Conflicts::kLeastTraffic;
  Partials partials = Partials::kExact;
  std::vector<bool> may_be_infinite;  // For each operand, if kExact.
  std::vector<Addend> addends;
};

struct ChosenSplit {
  Assignment assignment;
  std::vector<Layout> operands;
  std::vector<Layout> results;
};

ChosenSplit ChooseSplit(const ops::Signature& signature,
                        const KnownLayouts& known,
                        const ChoiceOptions& options);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_FACTORS_CHOOSE_H_
