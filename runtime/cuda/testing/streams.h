#ifndef REGATTA_RUNTIME_CUDA_TESTING_STREAMS_H_
#define REGATTA_RUNTIME_CUDA_TESTING_STREAMS_H_

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace regatta::cuda::fake {

// One piece of a stream's work. Both run under the Scheduler's lock.
struct Operation {
  std::function<void()> run;       // May be null.
  std::function<bool()> is_ready;  // Null if it always is.
};

struct Queue {
  std::deque<Operation> operations;
};

// Runs the streams of all of a machine's GPUs. Nothing runs until a host waits,
// and then in a random order, so that a missing event gives a wrong number.
class Scheduler {
 public:
  explicit Scheduler(uint64_t seed) : random_(seed) {}

  std::shared_ptr<Queue> NewQueue();
  void Push(Queue& queue, Operation operation);

  // Blocks until `queue` is empty, which may take other threads' work.
  void Drain(Queue& queue);

  // Runs `change` under the lock, and looks again at what is ready.
  void Change(const std::function<void()>& change);

 private:
  bool RunSome();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::shared_ptr<Queue>> queues_;
  uint64_t random_;
};

}  // namespace regatta::cuda::fake

#endif  // REGATTA_RUNTIME_CUDA_TESTING_STREAMS_H_
