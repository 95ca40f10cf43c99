#ifndef REGATTA_AUTO_PARALLEL_STEP_COMBINE_H_
#define REGATTA_AUTO_PARALLEL_STEP_COMBINE_H_

#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "ir/core/function.h"
#include "ir/core/module.h"

namespace regatta {

// combine_microbatches(x; mode, count, [shared_gradient])
//
// An all-reduce in time: the "mean", "sum", "max" or "min" of the x of all
// `count` microbatches. It is never in a region, and has no kernel: see
// rounds.h. The gradient of a mean or a sum is combined too, unless
// `shared_gradient` says that every microbatch has the same.
inline constexpr std::string_view kCombineOp = "combine_microbatches";

// It is no core op, so a process that is sent one must call this.
void RegisterCombineOp();

// Appends one to a microbatch's function.
ir::ValueId AddCombine(ir::Function& function, ir::ValueId x,
                       std::string_view mode, int64_t count,
                       std::shared_ptr<const ir::Origin> origin);

bool IsCombine(const ir::Op& op);
bool HasCombine(const ir::Function& function);

// Sets `shared_gradient` wherever it holds, which saves a round. The
// microbatches differ only in `own_values`.
absl::Status MarkSharedGradients(ir::Module& module,
                                 const ir::ValueIds& own_values);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_STEP_COMBINE_H_
