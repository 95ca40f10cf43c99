#ifndef REGATTA_AUTO_PARALLEL_PLANNER_CACHE_LAYOUTS_H_
#define REGATTA_AUTO_PARALLEL_PLANNER_CACHE_LAYOUTS_H_

#include "auto_parallel/propagate/plan.h"
#include "ir/core/function.h"

// A cache that is redistributed is copied whole for each token. These make it
// held, written and read in one layout, which splits only its rows and heads.

namespace regatta {

// Each cache is split as its attention is.
void SplitCachesAsRead(const ir::Function& function, Plan& plan);

// Each cache keeps its layout, and the ops that write and read it follow.
void ReadCachesAsHeld(const ir::Function& function, Plan& plan);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_PLANNER_CACHE_LAYOUTS_H_
