#ifndef REGATTA_AUTO_PARALLEL_PARTITION_TASKS_SHARD_WRITER_H_
#define REGATTA_AUTO_PARALLEL_PARTITION_TASKS_SHARD_WRITER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/layout.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/partition/rank_program.h"
#include "auto_parallel/reshard/step.h"
#include "ir/core/function.h"

namespace regatta {

// Appends ops on one device's shards to its program.
class ShardWriter {
 public:
  // `program` and `mesh` outlive the writer.
  ShardWriter(RankProgram& program, const ProcessMesh& mesh, int64_t position)
      : program_(program), mesh_(mesh), device_(mesh.CoordinatesAt(position)) {}

  ir::Function& function() { return program_.function; }
  const Ints& device() const { return device_; }

  // What the next ops are named after in messages and profiles.
  void SetOrigin(std::string op_type, std::string name);

  ir::ValueId AddInput(DataType dtype, const Layout& layout);
  void AddOutput(ir::ValueId value);

  ir::ValueId Emit(std::string type, ir::ValueIds inputs, ir::Attrs attrs,
                   TensorType result);
  ir::ValueId Cast(ir::ValueId value, DataType dtype);
  ir::ValueId Reshape(ir::ValueId value, Shape shape);

  // The span stays valid for as long as the writer.
  absl::StatusOr<absl::Span<const ReshardStep>> Route(const Layout& from,
                                                      const Layout& to);
  ir::ValueId Follow(ir::ValueId value, absl::Span<const ReshardStep> route);
  absl::StatusOr<ir::ValueId> Reshard(ir::ValueId value, const Layout& from,
                                      const Layout& to);

 private:
  RankProgram& program_;
  const ProcessMesh& mesh_;
  Ints device_;
  std::shared_ptr<const ir::Origin> origin_;
  absl::flat_hash_map<std::pair<Layout, Layout>, std::vector<ReshardStep>>
      routes_;
};

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PARTITION_TASKS_SHARD_WRITER_H_
