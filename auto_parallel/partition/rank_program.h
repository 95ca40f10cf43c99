#ifndef REGATTA_AUTO_PARALLEL_PARTITION_RANK_PROGRAM_H_
#define REGATTA_AUTO_PARALLEL_PARTITION_RANK_PROGRAM_H_

#include <string_view>
#include <vector>

#include "auto_parallel/layout/layout.h"
#include "auto_parallel/reshard/step.h"
#include "ir/core/function.h"

namespace regatta {

// The op that runs `RankProgram::steps[attrs.Int("step")]` on its one input.
// Every rank has the same ones, in the same order.
inline constexpr std::string_view kReshardOp = "reshard";

// What one rank runs: core ops on its shards, with collectives between them.
struct RankProgram {
  // Its inputs, parameters and outputs are the whole function's, as shards.
  ir::Function function;
  std::vector<ReshardStep> steps;

  // For each value of the whole function but its constants, the value that
  // holds its shard.
  std::vector<ir::ValueId> shards;

  // The layouts of the outputs, none of which is partial.
  std::vector<Layout> output_layouts;
};

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PARTITION_RANK_PROGRAM_H_
