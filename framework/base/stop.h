#ifndef REGATTA_FRAMEWORK_BASE_STOP_H_
#define REGATTA_FRAMEWORK_BASE_STOP_H_

#include <chrono>
#include <functional>

// Lets a caller end long work early, as Python does for Ctrl-C. Work that is
// cut short may still succeed, with a worse result than usual, so the caller
// discards whatever it returns.

namespace regatta {

// While this lives, this thread's work asks `should_stop` from time to time,
// until it has once said yes.
class StopScope {
 public:
  explicit StopScope(std::function<bool()> should_stop);
  StopScope(const StopScope&) = delete;
  StopScope& operator=(const StopScope&) = delete;
  ~StopScope();

 private:
  friend bool StopRequested();

  const std::function<bool()> should_stop_;
  StopScope* const outer_;
  std::chrono::steady_clock::time_point next_question_;
  bool stopped_ = false;
};

// The answer of the thread's innermost scope, if it has one. It is cheap.
bool StopRequested();

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_BASE_STOP_H_
