#ifndef REGATTA_AUTO_PARALLEL_SEARCH_WORKLOADS_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_WORKLOADS_H_

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "auto_parallel/search/budget.h"
#include "auto_parallel/search/checked_request.h"
#include "auto_parallel/search/workload.h"
#include "auto_parallel/step/microbatch.h"
#include "ir/core/module.h"

namespace regatta::search {

// Makes and owns the workloads of a module under a request. Both outlive it.
class Workloads {
 public:
  Workloads(const ir::Module& module, const CheckedRequest& request)
      : module_(module), request_(request) {}

  const ir::Function& function() const { return module_.function; }

  // For so many microbatches, one for each distinct way to recompute. They are
  // made only once.
  absl::StatusOr<std::vector<const Workload*>> Make(int64_t count,
                                                    Budget& budget);

 private:
  const ir::Module& module_;
  const CheckedRequest& request_;
  std::map<int64_t, std::vector<const Workload*>> made_;
  std::deque<Microbatches> batches_;
  std::deque<FunctionInfo> infos_;
  std::deque<Workload> workloads_;
};

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_WORKLOADS_H_
