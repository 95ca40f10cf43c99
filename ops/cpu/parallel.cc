#include "ops/cpu/parallel.h"

#include <omp.h>

#include <algorithm>
#include <cstdint>

#include "absl/functional/function_ref.h"

namespace regatta::cpu {
namespace {

// Not OpenMP's own number, which is not 0 in a caller's parallel region.
thread_local int thread_index = 0;

}  // namespace

ThreadScope::ThreadScope(int threads) : previous_(omp_get_max_threads()) {
  omp_set_num_threads(threads);
}

ThreadScope::~ThreadScope() { omp_set_num_threads(previous_); }

int ThreadCount() { return omp_get_max_threads(); }

int ThreadIndex() { return thread_index; }

void ParallelFor(int64_t count, int64_t grain,
                 absl::FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  const int64_t wanted = count / std::max<int64_t>(grain, 1);
  if (wanted <= 1 || ThreadCount() == 1) {
    body(0, count);
    return;
  }
  // The whole team always starts: libgomp ends the threads that a smaller team
  // leaves out, and would start them again for the next kernel.
#pragma omp parallel
  {
    const int64_t parts = std::min<int64_t>(wanted, omp_get_num_threads());
    const int part = thread_index = omp_get_thread_num();
    if (part < parts) body(count * part / parts, count * (part + 1) / parts);
    thread_index = 0;
  }
}

}  // namespace regatta::cpu
