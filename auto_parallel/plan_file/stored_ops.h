#ifndef REGATTA_AUTO_PARALLEL_PLAN_FILE_STORED_OPS_H_
#define REGATTA_AUTO_PARALLEL_PLAN_FILE_STORED_OPS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/propagate/plan.h"
#include "ir/core/function.h"

// The splits of a plan's ops, as text. Nothing here propagates or searches.

namespace regatta {

// Ops that are split alike.
struct StoredOps {
  std::vector<std::string> names;  // See OpNames.

  // The layouts of the operands and of the results, and those in which the
  // results are then held, if they differ.
  std::vector<std::string> reads;
  std::vector<std::string> gives;
  std::vector<std::string> holds;

  // The split of the op's factors, written as a layout, in the rare case that
  // it does not follow from the above.
  std::string factors;

  // For an `if` or a `while`: every device runs all of it.
  bool replicated = false;

  bool operator==(const StoredOps&) const = default;
};

// A distinct name for each op: that of the activation which it gives, or else
// its Paddle op's with "#1", "#2" and so on.
std::vector<std::string> OpNames(const ir::Function& function);

// The inputs and the weights, with "#1" and so on after a repeated name.
std::vector<ir::Binding> NamedSources(const ir::Function& function);

// Covers each op's name, type and results, but not its attributes.
std::string FingerprintOps(const ir::Function& function);

// Every op of `plan`, or only those that `base` splits otherwise.
std::vector<StoredOps> DescribeOps(const ir::Function& function,
                                   const Plan& plan,
                                   const Plan* base = nullptr);

// What becomes of a name that no op has, or of a split that its op cannot have.
enum class Mismatch : uint8_t { kRefuse, kSkip };

// Splits the ops as `stored` says, where later entries win, and returns whether
// that covered them all. Whatever it says, the plan stays correct.
absl::StatusOr<bool> ApplyOps(const ir::Function& function,
                              absl::Span<const StoredOps> stored,
                              Mismatch mismatch, Plan& plan);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PLAN_FILE_STORED_OPS_H_
