// WorkerPool's vtable goes where this is defined. Beside WorkerPool::Start, it
// would bring MPI into programs that only spawn their ranks, as Python does.

#include <string>

#include "runtime/ranks/worker_pool.h"

namespace regatta {

absl::StatusOr<std::string> WorkerPool::CallEach(
    absl::Span<const std::string> requests) {
  if (requests.size() == 1) return Call(requests[0]);
  return absl::UnimplementedError("this pool sends all its ranks one request");
}

}  // namespace regatta
