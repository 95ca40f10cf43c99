#include "framework/block_desc.h"

#include "framework/program_desc.h"

namespace regatta {

BlockDesc& BlockDesc::operator=(const BlockDesc& other) {
  if (this == &other) return *this;
  index_ = other.index_;
  parent_index_ = other.parent_index_;
  forward_block_index_ = other.forward_block_index_;
  vars_ = other.vars_;
  var_positions_ = other.var_positions_;
  arguments_ = other.arguments_;
  other_fields_ = other.other_fields_;
  ops_.clear();
  for (const OpDesc& op : other.ops_) AppendOp(op);
  return *this;
}

const BlockDesc* BlockDesc::parent() const {
  if (program_ == nullptr || parent_index_ < 0 ||
      parent_index_ >= program_->num_blocks()) {
    return nullptr;
  }
  // Indices may be anything, and only falling ones are sure to end.
  const BlockDesc& parent = program_->block(parent_index_);
  return parent.index_ < index_ ? &parent : nullptr;
}

VarDesc* BlockDesc::Var(std::string_view name) {
  const auto [entry, is_new] =
      var_positions_.try_emplace(std::string(name), vars_.size());
  if (is_new) vars_.emplace_back(entry->first);
  return &vars_[entry->second];
}

VarDesc* BlockDesc::SetVar(VarDesc var) {
  VarDesc* stored = Var(var.name());
  *stored = std::move(var);
  return stored;
}

const VarDesc* BlockDesc::FindVar(std::string_view name) const {
  const auto found = var_positions_.find(std::string(name));
  return found == var_positions_.end() ? nullptr : &vars_[found->second];
}

const VarDesc* BlockDesc::FindVarRecursive(std::string_view name) const {
  for (const BlockDesc* block = this; block != nullptr;
       block = block->parent()) {
    if (const VarDesc* var = block->FindVar(name)) return var;
    const int32_t forward = block->forward_block_index_;
    if (program_ != nullptr && forward >= 0 &&
        forward < program_->num_blocks()) {
      if (const VarDesc* var = program_->block(forward).FindVar(name)) {
        return var;
      }
    }
  }
  return nullptr;
}

VarDesc* BlockDesc::FindMutableVarRecursive(std::string_view name) {
  return const_cast<VarDesc*>(FindVarRecursive(name));
}

OpDesc* BlockDesc::AppendOp(OpDesc op) {
  OpDesc& stored = ops_.emplace_back(std::move(op));
  stored.owner_.block = this;
  return &stored;
}

}  // namespace regatta
