#ifndef REGATTA_RUNTIME_CUDA_TASK_H_
#define REGATTA_RUNTIME_CUDA_TASK_H_

#include <cstdint>
#include <vector>

namespace regatta::cuda {

// The streams of a step. Those that ops name come after these.
inline constexpr int kMainStream = 0;
inline constexpr int kCollectiveStream = 1;

// Where a value's bytes are while a step runs.
struct Place {
  enum class Space : uint8_t {
    kArena,      // `position` is an offset.
    kConstants,  // Likewise.
    kCaller,     // It counts the caller's inputs, and then its outputs.
    kParameter,  // It is an index.
  };

  Space space = Space::kArena;
  int64_t position = 0;
  int64_t bytes = 0;
};

// One piece of a step's work on one stream.
struct Task {
  // Without an op, it copies what it reads, if anything, to what it writes.
  static constexpr int kNoOp = -1;

  int op = kNoOp;
  int stream = kMainStream;
  std::vector<Place> reads;
  std::vector<Place> writes;
  Place scratch;

  std::vector<int> after;  // Tasks of other streams, whose events it waits for.
  bool signals = false;    // Whether an event is recorded when it ends.
};

}  // namespace regatta::cuda

#endif  // REGATTA_RUNTIME_CUDA_TASK_H_
