#ifndef REGATTA_OPS_OPTIMIZER_SCHEDULE_H_
#define REGATTA_OPS_OPTIMIZER_SCHEDULE_H_

#include <cstdint>

#include "absl/status/status.h"

namespace regatta::ops {

// The learning rate over time: Paddle's LinearWarmup from 0, around a constant,
// a CosineAnnealingDecay or a straight line.
struct RateSchedule {
  enum class Decay : uint8_t { kCosine, kLinear };

  double rate = 1e-3;
  int64_t warmup_steps = 0;

  // The steps after the warm-up in which `decay` takes the rate down to
  // `min_rate`, where it then stays. 0 keeps the rate constant.
  int64_t decay_steps = 0;
  double min_rate = 0;
  Decay decay = Decay::kCosine;
};

absl::Status CheckSchedule(const RateSchedule& schedule);

// `step` counts from 0.
double RateAt(const RateSchedule& schedule, int64_t step);

}  // namespace regatta::ops

#endif  // REGATTA_OPS_OPTIMIZER_SCHEDULE_H_
