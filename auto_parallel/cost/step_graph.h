#ifndef REGATTA_AUTO_PARALLEL_COST_STEP_GRAPH_H_
#define REGATTA_AUTO_PARALLEL_COST_STEP_GRAPH_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "auto_parallel/cost/cluster.h"
#include "auto_parallel/cost/cost.h"
#include "auto_parallel/cost/priced_kernel.h"
#include "ir/core/function.h"
#include "ir/core/module.h"
#include "ops/autodiff/differentiate.h"
#include "ops/defs/signature.h"

namespace regatta {

namespace cost {
struct StepWork;
}  // namespace cost

// The work of one microbatch before it is split: the kernels that it is lowered
// to, which values reach memory or are saved, and which forward op owns each
// part. It takes linear time to make, holds for every mesh, and is cheap to
// copy. Ops and values are the forward function's, which must outlive it.
class StepGraph {
 public:
  // A parameter is state if an output has its name. Each of the
  // `microbatches` has its own caches. Both append to any `kernels`.
  static StepGraph ForInference(const ir::Function& function,
                                const Target& target,
                                const CostOptions& options = {},
                                std::vector<PricedKernel>* kernels = nullptr,
                                int64_t microbatches = 1);

  // `graph` is one of the `microbatches`. `gradients` is Differentiate(graph),
  // and is not kept. `recomputed` is as in StepPlan.
  static StepGraph ForTraining(const ir::Module& graph,
                               const ops::GradientGraph& gradients,
                               const std::vector<bool>& recomputed,
                               int64_t microbatches, const Target& target,
                               const CostOptions& options = {},
                               std::vector<PricedKernel>* kernels = nullptr);

  const ir::Function& function() const;
  bool is_training() const;

  // As in any Plan of the function.
  const ops::Signature& SignatureOf(size_t op) const;

  // Ops, or values, of one class have equal terms for equal arguments. Classes
  // count from 0.
  int OpClass(size_t op) const;
  int ValueClass(ir::ValueId value) const;

  const cost::StepWork& work() const { return *work_; }

 private:
  explicit StepGraph(std::shared_ptr<const cost::StepWork> work);

  std::shared_ptr<const cost::StepWork> work_;
};

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_COST_STEP_GRAPH_H_
