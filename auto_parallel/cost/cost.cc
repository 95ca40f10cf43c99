#include "auto_parallel/cost/cost.h"

#include <algorithm>
#include <cstdint>

namespace regatta {
namespace {

constexpr double Cost::* kFields[] = {&Cost::forward,
                                      &Cost::backward,
                                      &Cost::recompute,
                                      &Cost::forward_communication,
                                      &Cost::backward_communication,
                                      &Cost::transfer,
                                      &Cost::gradient_communication,
                                      &Cost::final_gradient_communication,
                                      &Cost::update,
                                      &Cost::update_communication,
                                      &Cost::weight_bytes,
                                      &Cost::gradient_bytes,
                                      &Cost::optimizer_bytes,
                                      &Cost::saved_bytes};
static_assert(std::size(kFields) * sizeof(double) == sizeof(Cost));

}  // namespace

Cost& Cost::operator+=(const Cost& other) {
  for (const auto field : kFields) this->*field += other.*field;
  return *this;
}

Cost& Cost::operator*=(double times) {
  for (const auto field : kFields) this->*field *= times;
  return *this;
}

double StepSeconds(absl::Span<const Cost> stages, int64_t microbatches,
                   int interleave, double gamma) {
  double slowest = 0;
  double all = 0;
  double once = 0;
  for (const Cost& stage : stages) {
    slowest = std::max(slowest, stage.MicrobatchSeconds(gamma));
    all += stage.MicrobatchSeconds(gamma);
    once = std::max(once, stage.OnceSeconds(gamma));
  }
  // Interleaved microbatches go in groups, and a short one leaves gaps.
  const int64_t group = std::max<int64_t>(std::ssize(stages), 1);
  const auto missing =
      static_cast<double>((group - microbatches % group) % group);
  return (static_cast<double>(microbatches) +
          missing * (interleave - 1) / interleave) *
             slowest +
         (all - slowest) / interleave + once;
}

}  // namespace regatta
