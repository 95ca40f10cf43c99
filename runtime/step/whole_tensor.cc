#include "runtime/step/whole_tensor.h"

#include <algorithm>

#include "auto_parallel/layout/shard.h"
#include "framework/base/selection.h"
#include "framework/base/status_macros.h"
#include "runtime/step/compare.h"

namespace regatta {

std::vector<int64_t> HoldersOf(const StateTensor& tensor,
                               const StepPlan& plan) {
  std::vector<int64_t> positions;
  for (int64_t position = 0; position < plan.mesh.size(); ++position) {
    const int64_t stage =
        plan.stage_axis < 0
            ? 0
            : plan.mesh.CoordinatesAt(position)[plan.stage_axis];
    if (std::ranges::count(tensor.stages, stage) > 0)
      positions.push_back(position);
  }
  return positions;
}

absl::StatusOr<WholeTensor> CollectCopies(const RankStep& trainer, int index,
                                          const StepPlan& plan,
                                          Communicator& world) {
  const StateTensor& tensor = trainer.tensors().all()[index];
  Tensor own;
  if (trainer.tensors().Holds(index)) {
    REGATTA_ASSIGN_OR_RETURN(own, trainer.tensors().GetShard(index));
  }
  if (world.rank() != 0) {
    if (own.byte_size() > 0) {
      REGATTA_RETURN_IF_ERROR(
          world.Send(own.bytes(), own.byte_size(), 0).Wait());
    }
    return WholeTensor{};
  }
  WholeTensor whole{Tensor(tensor.type)};
  std::vector<Selection> seen;  // Two shards are equal or disjoint.
  for (const int64_t position : HoldersOf(tensor, plan)) {
    const Selection selection =
        ShardSelection(tensor.layout, plan.mesh.CoordinatesAt(position));
    const int rank = static_cast<int>(plan.mesh.process_ids()[position]);
    Tensor shard = rank == 0
                       ? own
                       : Tensor({tensor.type.dtype, SelectionShape(selection)});
    if (shard.byte_size() == 0) continue;
    if (rank != 0) {
      REGATTA_RETURN_IF_ERROR(
          world.Receive(shard.bytes(), shard.byte_size(), rank).Wait());
    }
    if (std::ranges::count(seen, selection) == 0) {
      seen.push_back(selection);
      UnpackSelection(tensor.type, selection, shard.bytes(),
                      whole.values.bytes());
    } else if (const Tensor first = Select(whole.values, selection);
               first != shard) {
      whole.disagreement =
          std::max(whole.disagreement, Compare(shard, first).max_abs_error);
    }
  }
  return whole;
}

}  // namespace regatta
