#include "auto_parallel/partition/tasks/shard_writer.h"

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "auto_parallel/layout/shard.h"
#include "auto_parallel/reshard/geometry.h"
#include "auto_parallel/reshard/planner.h"
#include "framework/base/status_macros.h"

namespace regatta {

void ShardWriter::SetOrigin(std::string op_type, std::string name) {
  origin_ = std::make_shared<ir::Origin>(std::move(op_type), std::move(name));
}

ir::ValueId ShardWriter::AddInput(DataType dtype, const Layout& layout) {
  const ir::ValueId value =
      function().AddValue({dtype, ShardShape(layout, device_)});
  function().inputs.push_back({"", value});
  return value;
}

void ShardWriter::AddOutput(ir::ValueId value) {
  function().outputs.push_back({"", value});
}

ir::ValueId ShardWriter::Emit(std::string type, ir::ValueIds inputs,
                              ir::Attrs attrs, TensorType result) {
  return function().AddOp(
      {std::move(type), std::move(inputs), {}, std::move(attrs), origin_},
      {std::move(result)})[0];
}

ir::ValueId ShardWriter::Cast(ir::ValueId value, DataType dtype) {
  const TensorType& type = function().TypeOf(value);
  if (type.dtype == dtype) return value;
  return Emit("cast", {value}, {{"dtype", dtype}}, {dtype, type.shape});
}

ir::ValueId ShardWriter::Reshape(ir::ValueId value, Shape shape) {
  const TensorType& type = function().TypeOf(value);
  if (type.shape == shape) return value;
  ir::Attrs attrs{{"shape", shape}};
  return Emit("reshape", {value}, std::move(attrs),
              {type.dtype, std::move(shape)});
}

absl::StatusOr<absl::Span<const ReshardStep>> ShardWriter::Route(
    const Layout& from, const Layout& to) {
  std::pair key{from, to};
  auto found = routes_.find(key);
  if (found == routes_.end()) {
    REGATTA_ASSIGN_OR_RETURN(std::vector<ReshardStep> steps,
                             PlanReshard(from, to, mesh_));
    found = routes_.emplace(std::move(key), std::move(steps)).first;
  }
  return absl::MakeConstSpan(found->second);
}

ir::ValueId ShardWriter::Follow(ir::ValueId value,
                                absl::Span<const ReshardStep> route) {
  for (const ReshardStep& step : route) {
    value = Emit(std::string(kReshardOp), {value},
                 {{"step", static_cast<int>(program_.steps.size())}},
                 {function().TypeOf(value).dtype, ResultShape(step, device_)});
    program_.steps.push_back(step);
  }
  return value;
}

absl::StatusOr<ir::ValueId> ShardWriter::Reshard(ir::ValueId value,
                                                 const Layout& from,
                                                 const Layout& to) {
  REGATTA_ASSIGN_OR_RETURN(const auto route, Route(from, to));
  return Follow(value, route);
}

}  // namespace regatta
