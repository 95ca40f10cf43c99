#ifndef REGATTA_RUNTIME_RANKS_AFFINITY_H_
#define REGATTA_RUNTIME_RANKS_AFFINITY_H_

#include <vector>

#include "absl/status/status.h"

namespace regatta {

inline constexpr int kMostCpus = 8192;

// The processors that this process may use. With OMP_PROC_BIND set they are
// more than BoundCpus, since OpenMP binds the first thread before `main`.
std::vector<int> AllowedCpus();

// The affinity of the calling thread, which what it starts inherits.
std::vector<int> BoundCpus();
absl::Status BindToCpus(const std::vector<int>& cpus);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_AFFINITY_H_
