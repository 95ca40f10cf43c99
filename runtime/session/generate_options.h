#ifndef REGATTA_RUNTIME_SESSION_GENERATE_OPTIONS_H_
#define REGATTA_RUNTIME_SESSION_GENERATE_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/session/sampling.h"

namespace regatta {

inline constexpr int64_t kDefaultNewTokens = 256;
inline constexpr int64_t kMaxNewTokens = int64_t{1} << 24;

struct GenerateOptions {
  // The most for each prompt. By default kDefaultNewTokens, or as many as the
  // model has positions for.
  std::optional<int64_t> tokens;

  SamplingOptions sampling;
  std::optional<std::vector<int64_t>> end_tokens;  // By default, the model's.
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_GENERATE_OPTIONS_H_
