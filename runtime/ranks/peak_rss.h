#ifndef REGATTA_RUNTIME_RANKS_PEAK_RSS_H_
#define REGATTA_RUNTIME_RANKS_PEAK_RSS_H_

#include <cstdint>

namespace regatta {

// The most memory that this process has had resident.
int64_t PeakRssBytes();

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_PEAK_RSS_H_
