#ifndef REGATTA_PADDLE2CINN_LOWER_LOOP_BUILDER_H_
#define REGATTA_PADDLE2CINN_LOWER_LOOP_BUILDER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "framework/base/data_type.h"
#include "paddle2cinn/loop/body.h"
#include "paddle2cinn/loop/expr.h"
#include "paddle2cinn/loop/loop.h"
#include "paddle2cinn/lower/index_space.h"

namespace regatta::cinn {

// A loop whose dimensions may still split, so that accesses are held as maps.
class LoopBuilder {
 public:
  using MapId = IndexSpace::MapId;

  explicit LoopBuilder(int64_t points) : space_(points) {}
  LoopBuilder(const LoopBuilder&) = delete;
  LoopBuilder& operator=(const LoopBuilder&) = delete;

  IndexSpace& space() { return space_; }
  int64_t size() const { return loop_.body.instructions.size(); }

  Expr Parameter(DataType dtype, int64_t bits);
  Expr Load(int buffer, DataType dtype, MapId map);
  Expr LoadAt(int buffer, DataType dtype, MapId map, Expr offset);
  void Store(int buffer, MapId map, Expr value,
             std::optional<Opcode> reduction = std::nullopt);

  Loop Finish();

 private:
  int AddAccess(int buffer, DataType dtype, MapId map);

  IndexSpace space_;
  Loop loop_;
  std::vector<MapId> access_maps_;
};

}  // namespace regatta::cinn

#endif  // REGATTA_PADDLE2CINN_LOWER_LOOP_BUILDER_H_
