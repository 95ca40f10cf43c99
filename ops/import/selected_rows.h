#ifndef REGATTA_OPS_IMPORT_SELECTED_ROWS_H_
#define REGATTA_OPS_IMPORT_SELECTED_ROWS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "ir/core/attrs.h"
#include "ir/core/function.h"
#include "ops/defs/signature.h"
#include "ops/passes/builder.h"

namespace regatta::ops::lowering {

// A dimension that holds the rows a mask selects. It has room for all rows, in
// order, and each takes an equal number of its elements.
struct Selection {
  ir::ValueId valid;  // A bool vector: which rows are selected.
  int64_t axis;
  bool is_clean = false;  // The other rows hold ones.
};

// Training has static shapes, so a masked selection keeps every row. This
// follows such values through the ops that read them, keeps the other rows out
// of reductions, indices and gradients, and refuses what it cannot follow.
class SelectedRows {
 public:
  SelectedRows(Builder& builder, const ir::Function& function)
      : builder_(builder), function_(function) {}

  bool empty() const { return selections_.empty(); }
  std::optional<Selection> Find(ir::ValueId value) const;

  // The flags for the elements of a bool `mask`. Equal masks give one value.
  ir::ValueId ValidRows(ir::ValueId mask);

  // A new value: the rows of `x` along `axis` that `valid` selects.
  ir::ValueId Select(ir::ValueId x, ir::ValueId valid, int64_t axis);
  // Says the same of `x` itself.
  void Mark(ir::ValueId x, ir::ValueId valid, int64_t axis);

  // The shape of a selection, as an int64 vector that is computed at run time.
  ir::ValueId ShapeOf(ir::ValueId x);

  // As Builder::EmitMany.
  ir::ValueIds Emit(std::string_view type, absl::Span<const ir::ValueId> inputs,
                    ir::Attrs attrs, int count);

  // Around the lowering of each Paddle op. EndOp fails if the op passed over a
  // selection among its `inputs`, and gives each result as it is to be bound.
  void BeginOp(std::string_view type);
  void NoteRead(ir::ValueId input);
  ir::ValueId EndOp(ir::ValueId result);

  // The sizes to allocate, if the op may take `value`, a part of a ShapeOf, as
  // the shape of its result. A reshape or an expand gets a code for the
  // run-time size instead, which it passes to ResolveSize.
  std::optional<Tensor> Capacities(ir::ValueId value);
  // Replaces that code by the size to allocate, and says where it was.
  std::optional<int64_t> ResolveSize(Ints& sizes) const;
  // Fails if `result` is a selection whose rows are not along `axis`, the one
  // size that the op did not fix, or if that size is another selection's.
  void RequireRowsAlong(ir::ValueId result, std::optional<int64_t> axis);

 private:
  struct Size {
    ir::ValueId valid;
    int64_t capacity;
  };

  ir::ValueId Refuse(std::string_view what);
  const ir::Op* Producer(ir::ValueId value);
  bool IsSame(ir::ValueId a, ir::ValueId b, int& budget);
  bool IsUniform(ir::ValueId value);
  ir::ValueId Masked(ir::ValueId x, const Selection& rows, double fill);
  ir::ValueId Clean(ir::ValueId x, const Selection& rows);
  ir::ValueId SafeIndices(ir::ValueId indices, int64_t size);
  bool PicksAll(ir::ValueId indices, int64_t size);

  ir::ValueIds EmitOnSizes(const ir::Op& op, int count);
  ir::ValueId EmitReshape(const ir::Op& op);
  ir::ValueId EmitScatter(ir::Op op);
  ir::ValueIds EmitByFactors(ir::Op op, int count);
  std::optional<int> SelectedFactor(const ir::Op& op,
                                    const Signature& signature);
  bool Guard(ir::Op& op);

  Builder& builder_;
  const ir::Function& function_;
  absl::flat_hash_map<ir::ValueId, Selection> selections_;
  std::vector<ir::ValueId> masks_;
  absl::flat_hash_map<ir::ValueId, size_t> producers_;
  size_t indexed_ops_ = 0;

  // The contents of shapes and their parts, with a code for each run-time size.
  absl::flat_hash_map<ir::ValueId, Tensor> shapes_;
  std::vector<Size> sizes_;

  // Of the Paddle op that is being lowered.
  std::string op_type_;
  bool reads_selection_ = false;
  bool is_handled_ = false;
  std::optional<Size> demanded_;
};

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_SELECTED_ROWS_H_
