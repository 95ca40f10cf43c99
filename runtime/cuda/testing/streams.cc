#include "runtime/cuda/testing/streams.h"

#include <utility>

namespace regatta::cuda::fake {
namespace {

bool IsReady(const Queue& queue) {
  if (queue.operations.empty()) return false;
  const Operation& next = queue.operations.front();
  return !next.is_ready || next.is_ready();
}

}  // namespace

std::shared_ptr<Queue> Scheduler::NewQueue() {
  const std::scoped_lock lock(mutex_);
  return queues_.emplace_back(std::make_shared<Queue>());
}

void Scheduler::Push(Queue& queue, Operation operation) {
  Change([&] { queue.operations.push_back(std::move(operation)); });
}

void Scheduler::Change(const std::function<void()>& change) {
  const std::scoped_lock lock(mutex_);
  change();
  changed_.notify_all();
}

void Scheduler::Drain(Queue& queue) {
  std::unique_lock lock(mutex_);
  while (!queue.operations.empty()) {
    if (RunSome()) {
      changed_.notify_all();
    } else {
      changed_.wait(lock);
    }
  }
}

// One stream takes a single step, or gets as far ahead as it can.
bool Scheduler::RunSome() {
  std::vector<Queue*> ready;
  for (const std::shared_ptr<Queue>& queue : queues_) {
    if (IsReady(*queue)) ready.push_back(queue.get());
  }
  if (ready.empty()) return false;
  random_ = random_ * 6364136223846793005U + 1442695040888963407U;
  Queue& queue = *ready[(random_ >> 33) % ready.size()];
  const bool goes_on = (random_ >> 62) != 0;
  do {
    const Operation operation = std::move(queue.operations.front());
    queue.operations.pop_front();
    if (operation.run) operation.run();
  } while (goes_on && IsReady(queue));
  return true;
}

}  // namespace regatta::cuda::fake
