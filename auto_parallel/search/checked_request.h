#ifndef REGATTA_AUTO_PARALLEL_SEARCH_CHECKED_REQUEST_H_
#define REGATTA_AUTO_PARALLEL_SEARCH_CHECKED_REQUEST_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "auto_parallel/search/request.h"
#include "ir/core/module.h"

namespace regatta::search {

// A request that the search can honour, with its options.
struct CheckedRequest : StepRequest {
  int64_t devices() const {
    return mesh.empty() ? options.cluster.devices : mesh.size();
  }

  SearchOptions options;
};

// Refuses what no search could honour, naming the cause. It also sets what the
// chunk ends or the input layouts imply, and what inference has no choice of.
absl::StatusOr<CheckedRequest> CheckRequest(const ir::Module& module,
                                            const StepRequest& request,
                                            const SearchOptions& options);

}  // namespace regatta::search

#endif  // REGATTA_AUTO_PARALLEL_SEARCH_CHECKED_REQUEST_H_
