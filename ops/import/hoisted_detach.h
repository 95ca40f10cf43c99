#ifndef REGATTA_OPS_IMPORT_HOISTED_DETACH_H_
#define REGATTA_OPS_IMPORT_HOISTED_DETACH_H_

#include "framework/program_desc.h"

namespace regatta::ops::lowering {

// A .pdmodel has the `detach` of a loop's variable outside the loop, between
// its first condition and the `while`. This repeats it in each iteration.
void RepeatHoistedDetaches(ProgramDesc& program);

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_HOISTED_DETACH_H_
