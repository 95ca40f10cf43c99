#ifndef REGATTA_OPS_IMPORT_SHARED_MEMORY_H_
#define REGATTA_OPS_IMPORT_SHARED_MEMORY_H_

// In Paddle's dynamic graph `detach`, reshapes, slices and transposes share
// their operand's memory, so a write in place shows in all of them, and one to
// a parameter outlives the step. A saved program shows neither.

#include <set>
#include <string>

#include "framework/io/model.h"
#include "framework/program_desc.h"

namespace regatta::ops::lowering {

// Follows each write in `program`, a copy of the model's, with updates of the
// vars that share its memory. So a parameter's var ends as its next value.
// Returns the parameters that hold running statistics, updated or not.
std::set<std::string> SpellOutWrites(const Model& model, ProgramDesc& program);

// The vars of the parameters that such a program writes.
std::set<std::string> WrittenParameters(const Model& model,
                                        const ProgramDesc& program);

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_SHARED_MEMORY_H_
