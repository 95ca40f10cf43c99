#ifndef REGATTA_AUTO_PARALLEL_PARTITION_WORKLOAD_H_
#define REGATTA_AUTO_PARALLEL_PARTITION_WORKLOAD_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "auto_parallel/partition/rank_program.h"
#include "auto_parallel/reshard/step.h"
#include "ir/core/function.h"

namespace regatta {

// Of the matmuls and convolutions. How often a region runs depends on the data,
// so this counts one iteration of a loop, and the costlier side of a branch.
int64_t CountFlops(const ir::Function& function);

struct Collective {
  const ReshardStep* step = nullptr;
  int64_t bytes = 0;                         // That the busiest device moves.
  std::shared_ptr<const ir::Origin> origin;  // May be null.
  bool in_control_flow = false;  // Listed once, however often it runs.
};

// The steps that communicate, in order. They point into `program`, and are the
// same for every rank.
std::vector<Collective> ListCollectives(const RankProgram& program);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PARTITION_WORKLOAD_H_
