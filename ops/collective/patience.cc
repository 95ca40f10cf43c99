#include "ops/collective/patience.h"

#include <algorithm>
#include <chrono>
#include <thread>

namespace regatta {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr double kCrowdedSpinSeconds = 20e-6;
// Spinning for longer uses up the time slice if another program wants the core.
constexpr double kSpinSeconds = 500e-6;
constexpr double kLongestSleepSeconds = 2e-3;

// A longer gap between two polls means that the job was suspended.
constexpr double kLongestGapSeconds = 0.25;

}  // namespace

Patience::Patience(bool crowded)
    : spin_seconds_(crowded ? kCrowdedSpinSeconds : kSpinSeconds),
      last_(std::chrono::steady_clock::now()) {}

void Patience::Pause() {
  if (waited_seconds_ > spin_seconds_) {
    std::this_thread::sleep_for(
        Seconds(std::min(waited_seconds_ / 32, kLongestSleepSeconds)));
  }
  const auto now = std::chrono::steady_clock::now();
  waited_seconds_ += std::min(Seconds(now - last_).count(), kLongestGapSeconds);
  last_ = now;
}

}  // namespace regatta
