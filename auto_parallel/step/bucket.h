#ifndef REGATTA_AUTO_PARALLEL_STEP_BUCKET_H_
#define REGATTA_AUTO_PARALLEL_STEP_BUCKET_H_

#include <cstdint>

namespace regatta {

// Gradients of under a quarter of this are reduced together, in collectives of
// about this size.
inline constexpr int64_t kBucketBytes = int64_t{4} << 20;

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_STEP_BUCKET_H_
