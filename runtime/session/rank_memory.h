#ifndef REGATTA_RUNTIME_SESSION_RANK_MEMORY_H_
#define REGATTA_RUNTIME_SESSION_RANK_MEMORY_H_

#include <cstdint>

#include "runtime/step/trainer_memory.h"

namespace regatta {

struct RankMemory : TrainerMemory {
  int64_t peak_rss_bytes = 0;  // Of the whole process, so far.
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_RANK_MEMORY_H_
