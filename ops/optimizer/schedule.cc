#include "ops/optimizer/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "absl/strings/str_cat.h"

namespace regatta::ops {

absl::Status CheckSchedule(const RateSchedule& schedule) {
  if (schedule.rate < 0 || !std::isfinite(schedule.rate)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the learning rate must be finite and at least 0, not ",
                     schedule.rate));
  }
  if (schedule.warmup_steps < 0 || schedule.decay_steps < 0) {
    return absl::InvalidArgumentError(
        "the steps of warm-up and of decay must be at least 0");
  }
  if (schedule.min_rate >= 0 && schedule.min_rate <= schedule.rate) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the lowest learning rate must be from 0 to ", schedule.rate,
                   ", not ", schedule.min_rate));
}

double RateAt(const RateSchedule& schedule, int64_t step) {
  if (step < schedule.warmup_steps) {
    return schedule.rate * static_cast<double>(step) /
           static_cast<double>(schedule.warmup_steps);
  }
  if (schedule.decay_steps == 0) return schedule.rate;
  const double done =
      std::min(1.0, static_cast<double>(step - schedule.warmup_steps) /
                        static_cast<double>(schedule.decay_steps));
  const double left = schedule.decay == RateSchedule::Decay::kLinear
                          ? 1 - done
                          : (1 + std::cos(std::numbers::pi * done)) / 2;
  return std::lerp(schedule.min_rate, schedule.rate, left);
}

}  // namespace regatta::ops
