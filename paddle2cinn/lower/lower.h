#ifndef REGATTA_PADDLE2CINN_LOWER_LOWER_H_
#define REGATTA_PADDLE2CINN_LOWER_LOWER_H_

#include "absl/status/statusor.h"
#include "paddle2cinn/desc/desc.h"
#include "paddle2cinn/loop/loop.h"

namespace regatta::cinn {

// Lowers one block of well-typed, fusible core ops to as few loops as it can.
// Each op has the slots "X" and "Out". The "feed" ops give the inputs in order,
// and the "fetch" ops the outputs, which are distinct results of other ops. A
// "constant" has one element, which is its attribute "value".
absl::StatusOr<LoopProgram> LowerToLoops(const ProgramDesc& program);

}  // namespace regatta::cinn

#endif  // REGATTA_PADDLE2CINN_LOWER_LOWER_H_
