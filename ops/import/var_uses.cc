#include "ops/import/var_uses.h"

#include <limits>

#include "framework/op_desc.h"
#include "ops/import/program_edits.h"

namespace regatta::ops::lowering {

VarUses::VarUses(const Model& model, const ProgramDesc& program) {
  Visit(program, program.block(0));
  for (const ModelTensor& output : model.outputs) {
    uses_[output.var].last_read = std::numeric_limits<int64_t>::max();
  }
}

bool VarUses::IsReadAfter(const std::string& var, int64_t number) const {
  const auto found = uses_.find(var);
  return found != uses_.end() && found->second.last_read > number;
}

void VarUses::Visit(const ProgramDesc& program, const BlockDesc& block) {
  for (const std::string& var : block.arguments()) {
    uses_[var].first_write = count_ + 1;
  }
  for (const OpDesc& op : block.ops()) {
    const int64_t number = ++count_;
    for (const std::string& var : op.InputArgumentNames()) {
      Use& use = uses_[var];
      use.last_read = number;
      for (Loop& loop : loops_) {
        if (loop.start <= use.first_write) continue;
        loop.outer_reads.push_back(var);
        break;
      }
    }
    const bool is_loop = PlainType(op) == "while";
    if (is_loop) loops_.push_back({number});
    for (const int32_t inner : op.SubBlocks()) {
      Visit(program, program.block(inner));
    }
    if (is_loop) {
      for (const std::string& var : loops_.back().outer_reads) {
        uses_[var].last_read = count_ + 1;
      }
      loops_.pop_back();
    }
    for (const std::string& var : op.OutputArgumentNames()) {
      uses_.try_emplace(var, Use{.first_write = number});
    }
  }
}

}  // namespace regatta::ops::lowering
