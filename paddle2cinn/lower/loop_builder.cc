#include "paddle2cinn/lower/loop_builder.h"

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <utility>

#include "framework/base/data_type.h"
#include "paddle2cinn/loop/body.h"
#include "paddle2cinn/loop/expr.h"
#include "paddle2cinn/loop/loop.h"
#include "paddle2cinn/lower/index_space.h"

namespace regatta::cinn {

Expr LoopBuilder::Parameter(DataType dtype, int64_t bits) {
  const int64_t index = std::ssize(loop_.parameters);
  loop_.parameters.push_back(bits);
  return Expr::Append(loop_.body, {Opcode::kParameter, dtype, {}, index});
}

Expr LoopBuilder::Load(int buffer, DataType dtype, MapId map) {
  const int access = AddAccess(buffer, dtype, map);
  return Expr::Append(loop_.body, {Opcode::kLoad, dtype, {}, access});
}

Expr LoopBuilder::LoadAt(int buffer, DataType dtype, MapId map, Expr offset) {
  const int access = AddAccess(buffer, dtype, map);
  return Expr::Append(loop_.body,
                      {Opcode::kLoadAt, dtype, {offset.id()}, access});
}

void LoopBuilder::Store(int buffer, MapId map, Expr value,
                        std::optional<Opcode> reduction) {
  loop_.body.stores.push_back(
      {AddAccess(buffer, value.dtype(), map), value.id(), reduction});
}

Loop LoopBuilder::Finish() {
  loop_.extents = space_.extents();
  for (size_t i = 0; i < access_maps_.size(); ++i) {
    const Strided& map = space_.Get(access_maps_[i]);
    loop_.accesses[i].offset = map.offset;
    loop_.accesses[i].strides = map.strides;
  }
  loop_.Collapse();
  return std::move(loop_);
}

int LoopBuilder::AddAccess(int buffer, DataType dtype, MapId map) {
  loop_.accesses.push_back({buffer, dtype});
  access_maps_.push_back(map);
  return std::ssize(access_maps_) - 1;
}

}  // namespace regatta::cinn
