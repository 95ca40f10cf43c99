#ifndef REGATTA_OPS_COLLECTIVE_PATIENCE_H_
#define REGATTA_OPS_COLLECTIVE_PATIENCE_H_

#include <chrono>

namespace regatta {

// Paces a loop that polls: it spins at first, for low latency, and then sleeps
// for a small fraction of the time that it has already waited.
class Patience {
 public:
  // A `crowded` rank shares its core, so it hardly spins.
  explicit Patience(bool crowded);

  void Pause();

  // Leaves out the time for which the process was suspended.
  double waited_seconds() const { return waited_seconds_; }

 private:
  double spin_seconds_;
  double waited_seconds_ = 0;
  std::chrono::steady_clock::time_point last_;
};

}  // namespace regatta

#endif  // REGATTA_OPS_COLLECTIVE_PATIENCE_H_
