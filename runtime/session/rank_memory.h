#ifndef REGATTA_RUNTIME_SESSION_RANK_MEMORY_H_
#define REGATTA_RUNTIME_SESSION_RANK_MEMORY_H_

#include <cstdint>

#include "runtime/step/step_bytes.h"

namespace regatta {

struct RankMemory : StepBytes {
  int64_t peak_rss_bytes = 0;  // Of the whole process, so far.
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_RANK_MEMORY_H_
