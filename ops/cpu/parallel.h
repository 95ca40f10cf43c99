#ifndef REGATTA_OPS_CPU_PARALLEL_H_
#define REGATTA_OPS_CPU_PARALLEL_H_

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace regatta::cpu {

// Sets how many threads the calling thread's kernels use, oneDNN's included. A
// kernel must run under the count that it was made under.
class ThreadScope {
 public:
  explicit ThreadScope(int threads);
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope();

 private:
  int previous_;
};

int ThreadCount();

// Inside `ParallelFor`, a number below ThreadCount() that no other thread has.
int ThreadIndex();

// Cuts [0, count) into at most one range for each thread, and fewer where a
// range would be shorter than `grain`. Calls `body(begin, end)` on each.
void ParallelFor(int64_t count, int64_t grain,
                 absl::FunctionRef<void(int64_t, int64_t)> body);

}  // namespace regatta::cpu

#endif  // REGATTA_OPS_CPU_PARALLEL_H_
