#ifndef REGATTA_FRAMEWORK_BLOCK_DESC_H_
#define REGATTA_FRAMEWORK_BLOCK_DESC_H_

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "framework/op_desc.h"
#include "framework/var_desc.h"

namespace regatta {

class ProgramDesc;

// The parent of the first block, and the forward block of most.
inline constexpr int32_t kNoBlock = -1;

// Vars, and ops in the order that they run. Pointers to either stay valid as
// more are added.
class BlockDesc {
 public:
  // A block outside any program. ProgramDesc::AppendBlock makes the others.
  BlockDesc() = default;
  BlockDesc(const BlockDesc&) = delete;
  // Replaces the indices and contents; the block stays in its program.
  BlockDesc& operator=(const BlockDesc& other);

  const ProgramDesc* program() const { return program_; }  // May be null.

  int32_t index() const { return index_; }
  void set_index(int32_t index) { index_ = index; }
  int32_t parent_index() const { return parent_index_; }
  void set_parent_index(int32_t index) { parent_index_ = index; }
  // For a gradient block, the block that it differentiates.
  int32_t forward_block_index() const { return forward_block_index_; }
  void set_forward_block_index(int32_t index) { forward_block_index_ = index; }

  // Null unless the parent is an earlier block of the same program.
  const BlockDesc* parent() const;

  // In the order that they were created.
  const std::deque<VarDesc>& vars() const { return vars_; }
  // The var of this block with that name, created on first use.
  VarDesc* Var(std::string_view name);
  // Adds `var`, in place of any of the same name.
  VarDesc* SetVar(VarDesc var);
  // These are null if there is none.
  const VarDesc* FindVar(std::string_view name) const;
  // Also looks in the blocks around this one, and in their forward blocks.
  const VarDesc* FindVarRecursive(std::string_view name) const;
  VarDesc* FindMutableVarRecursive(std::string_view name);

  const std::deque<OpDesc>& ops() const { return ops_; }
  OpDesc* mutable_op(size_t position) { return &ops_[position]; }
  OpDesc* AppendOp(OpDesc op = {});
  void ClearOps() { ops_.clear(); }

  // The vars that the op which owns a PIR block binds on entering it.
  const std::vector<std::string>& arguments() const { return arguments_; }
  void set_arguments(std::vector<std::string> names) {
    arguments_ = std::move(names);
  }

  // What else the file said, in wire format, for writing it back.
  const std::string& other_fields() const { return other_fields_; }
  void set_other_fields(std::string bytes) { other_fields_ = std::move(bytes); }

 private:
  friend class ProgramDesc;

  const ProgramDesc* program_ = nullptr;
  int32_t index_ = 0;
  int32_t parent_index_ = kNoBlock;
  int32_t forward_block_index_ = kNoBlock;
  std::deque<VarDesc> vars_;
  std::unordered_map<std::string, size_t> var_positions_;
  std::deque<OpDesc> ops_;
  std::vector<std::string> arguments_;
  std::string other_fields_;
};

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_BLOCK_DESC_H_
