#ifndef REGATTA_AUTO_PARALLEL_SEARCH_WORKLOADS_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_WORKLOADS_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/search/budget.h"
#include "auto_parallel/search/request.h"
#include "auto_parallel/search/workload.h"
#include "auto_parallel/step/microbatch.h"
#include "ir/core/function.h"
#include "ir/core/module.h"

namespace regatta::search {

// Makes and owns the workloads that a request allows. The function or the
// module outlives it.
class Workloads {
 public:
  Workloads(const ir::Function& function, const InferenceRequest& request);
  Workloads(const ir::Module& module, TrainingRequest request);

  // For inference, a request that fixes all but the mesh and the layouts.
  const TrainingRequest& request() const { return request_; }
  const ir::Function& function() const { return function_; }

  // The counts of microbatches to try, in increasing order.
  std::vector<int64_t> Counts() const;

  // One for each distinct way to recompute.
  absl::StatusOr<std::vector<const Workload*>> Make(int64_t count,
                                                    Budget& budget);

 private:
  bool Folds() const;

  const ir::Function& function_;
  const ir::Module* module_ = nullptr;
  TrainingRequest request_;
  std::deque<Microbatches> batches_;
  std::deque<Outline> outlines_;
  std::deque<Workload> workloads_;
};

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_WORKLOADS_H_
