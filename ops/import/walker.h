#ifndef REGATTA_OPS_IMPORT_WALKER_H_
#define REGATTA_OPS_IMPORT_WALKER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "ir/core/function.h"
#include "ops/import/journal.h"
#include "ops/import/value.h"

namespace regatta {
class OpDesc;
class VarDesc;
namespace ir {
class Graph;
class Node;
}  // namespace ir
}  // namespace regatta

namespace regatta::ops::lowering {

struct TrainingMode;

// The ops of `block` that the last values of the `wanted` vars depend on.
absl::StatusOr<std::vector<ir::Node*>> NeededOps(
    const ir::Graph& block, absl::Span<const std::string> wanted);

// For reading a var that is not bound.
absl::Status NoValueError(std::string_view var);

// Lowers one block of a program, and knows what each var holds at the current
// point.
class Walker {
 public:
  // `program` is a main graph. It, `function` and any `training` outlive the
  // walker.
  Walker(const ir::Graph& program, ir::Function& function,
         TrainingMode* training = nullptr);
  // For a sub-block of the op that `outer` is lowering. It emits into `region`,
  // or if that is null, into the function of `outer`.
  Walker(Walker& outer, ir::Function* region);

  const ir::Graph& program() const { return program_; }
  ir::Function& function() const { return function_; }
  // Holds the first error.
  ValueBuilder& builder() { return builder_; }
  Journal& journal() const { return *journal_; }
  bool in_region() const { return in_region_; }
  // Null for inference.
  TrainingMode* training() const { return training_; }
  // Gives the number of the training step. It is empty in inference, and in the
  // region of a loop.
  std::function<Value()>& step() { return step_; }
  void DistrustDeclarations() { trust_declarations_ = false; }
  // Of the op that is being lowered.
  const std::shared_ptr<const ir::Origin>& origin() const { return origin_; }

  // Lowers these ops of block 0, and returns those that must wait for a later
  // segment.
  std::vector<ir::Node*> LowerSegment(absl::Span<ir::Node* const> ops,
                                      absl::Span<const std::string> wanted);

  // Lowers the ops of a sub-block that the `wanted` vars need. Bind the vars
  // that it reads from outside first.
  void LowerBlock(int32_t index, absl::Span<const std::string> wanted);

  // A var holds one tensor, or the items of a PIR vector or a tensor array.
  void Bind(std::string_view var, Values values);
  void Unbind(std::string_view var);
  const Values* Find(std::string_view var) const;  // Null if it is not bound.

  // Binds an output of `op`, once its shape agrees with what the file declares.
  // Declared dtypes are too often wrong to check.
  void BindResult(const OpDesc& op, std::string_view var, Values values);

  // Whether an op that is being lowered, or the caller, reads `var`.
  bool IsRead(std::string_view var) const { return read_.contains(var); }

  // Null if the block that is being lowered cannot see such a var.
  const VarDesc* Declaration(std::string_view var) const;
  bool IsArray(std::string_view var) const;

  // See Journal. A region cannot wait for a segment, so there Demand fails
  // unless the value is known, and nothing is kept.
  Tensor Demand(Value value, std::string_view label);
  const Values* Recall(std::string_view label) const;
  void Keep(std::string_view label, Values values);
  // What `emit` gave for this op in an earlier segment, or else gives now.
  Values Once(std::string_view label, absl::FunctionRef<Values()> emit);

 private:
  void Begin(absl::Span<ir::Node* const> ops,
             absl::Span<const std::string> wanted);
  void NoteRewrittenVars();
  void LowerNode(const ir::Node& node);
  void LowerOp(const OpDesc& op);
  Value Conform(const OpDesc& op, const VarDesc& declared, Value value);

  const ir::Graph& program_;
  ir::Function& function_;
  TrainingMode* training_;
  std::function<Value()> step_;
  std::shared_ptr<ValueBuilder> shared_builder_;
  ValueBuilder& builder_ = *shared_builder_;
  std::shared_ptr<Journal> journal_;
  bool in_region_ = false;
  std::shared_ptr<const ir::Origin> origin_;
  int32_t block_index_ = 0;
  bool trust_declarations_ = true;
  absl::flat_hash_map<std::string, Values> vars_;
  absl::flat_hash_set<std::string> read_;
  // What a .pdmodel declares fits only one of such a var's values.
  absl::flat_hash_set<const VarDesc*> rewritten_;
};

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_WALKER_H_
