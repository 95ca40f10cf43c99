#ifndef REGATTA_OPS_IMPORT_WALKER_H_
#define REGATTA_OPS_IMPORT_WALKER_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/core/function.h"
#include "ops/import/value.h"
#include "ops/passes/builder.h"

namespace regatta {
class OpDesc;
class VarDesc;
namespace ir {
class Graph;
class Node;
}  // namespace ir
}  // namespace regatta

namespace regatta::ops::lowering {

// The ops of `block` that the last values of the `wanted` vars depend on.
absl::StatusOr<std::vector<ir::Node*>> NeededOps(
    const ir::Graph& block, absl::Span<const std::string> wanted);

// For reading a var that is not bound.
absl::Status NoValueError(std::string_view var);

// Lowers blocks of a program into one function, and knows what each var holds
// at the current point. A sub-block may use the walker of the block around it,
// or one of its own for the function of a region.
class Walker {
 public:
  // `program` is a main graph. It and `function` outlive the walker.
  Walker(const ir::Graph& program, ir::Function& function);

  const ir::Graph& program() const { return program_; }
  ir::Function& function() const { return function_; }
  // Holds the first error.
  Builder& builder() { return builder_; }

  // Lowers the ops of a block that the `wanted` vars need. Bind the vars that
  // it reads from outside first.
  void LowerBlock(int32_t index, absl::Span<const std::string> wanted);

  // A var holds one tensor, or the items of a PIR vector.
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

 private:
  void NoteRewrittenVars();
  void LowerOp(const OpDesc& op);
  Value Conform(const OpDesc& op, const VarDesc& declared, Value value);

  const ir::Graph& program_;
  ir::Function& function_;
  Builder builder_;
  int32_t block_index_ = 0;
  bool trust_declarations_ = true;
  absl::flat_hash_map<std::string, Values> vars_;
  absl::flat_hash_set<std::string> read_;
  // What a .pdmodel declares fits only one of such a var's values.
  absl::flat_hash_set<const VarDesc*> rewritten_;
};

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_WALKER_H_
