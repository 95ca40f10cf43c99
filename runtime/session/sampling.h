#ifndef REGATTA_RUNTIME_SESSION_SAMPLING_H_
#define REGATTA_RUNTIME_SESSION_SAMPLING_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace regatta {

// They apply in this order, as in Hugging Face's `transformers`.
struct SamplingOptions {
  double temperature = 0;  // 0 takes the first of the likeliest tokens.
  int64_t top_k = 0;       // If not 0, keeps the k likeliest, and any that tie.
  double top_p = 1;        // Keeps the fewest that have this much probability.
  uint64_t seed = 0;
};

// Draws new token number `step` of prompt number `row`. The randomness depends
// only on those two and the seed. A logit of minus infinity rules its token
// out; any other that is not finite is an error.
absl::StatusOr<int64_t> SampleToken(absl::Span<const float> logits,
                                    const SamplingOptions& options, int64_t row,
                                    int64_t step);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_SAMPLING_H_
