#include "ops/import/hoisted_detach.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "framework/block_desc.h"
#include "framework/op_desc.h"
#include "ops/import/program_edits.h"

namespace regatta::ops::lowering {
namespace {

bool Writes(const OpDesc& op, const std::vector<std::string>& vars) {
  return !vars.empty() &&
         std::ranges::count(op.OutputArgumentNames(), vars[0]) > 0;
}

// `owner` has sub-blocks, and writes the operand of `detach`.
void Repeat(const ProgramDesc& program, const OpDesc& owner,
            const OpDesc& detach, Insertions& insertions) {
  for (const int32_t index : owner.SubBlocks()) {
    if (owner.type() == "while") insertions.Before(index, 0, detach);
    const auto& ops = program.block(index).ops();
    for (size_t i = 0; i < ops.size(); ++i) {
      if (ops[i].SubBlocks().empty() || !Writes(ops[i], detach.Input("X"))) {
        continue;
      }
      Repeat(program, ops[i], detach, insertions);
      insertions.Before(index, i + 1, detach);
    }
  }
}

}  // namespace

void RepeatHoistedDetaches(ProgramDesc& program) {
  Insertions insertions;
  for (int32_t index = 0; index < program.num_blocks(); ++index) {
    std::vector<const OpDesc*> detaches;
    for (const OpDesc& op : program.block(index).ops()) {
      if (op.type() == "share_data") {
        detaches.push_back(&op);
        continue;
      }
      // The stand-ins for vars that only the loop defines come between.
      if (op.type() == "assign_value") continue;
      for (const OpDesc* detach : std::exchange(detaches, {})) {
        if (op.type() == "while" && Writes(op, detach->Input("X")) &&
            !Writes(op, detach->Output("Out"))) {
          Repeat(program, op, *detach, insertions);
        }
      }
    }
  }
  std::move(insertions).Apply(program);
}

}  // namespace regatta::ops::lowering
