#ifndef REGATTA_RUNTIME_SESSION_TOKEN_ROW_H_
#define REGATTA_RUNTIME_SESSION_TOKEN_ROW_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "framework/io/dataset.h"
#include "framework/io/model.h"
#include "framework/io/samples.h"

namespace regatta {

// A label that does not count, in Hugging Face and in Paddle.
inline constexpr int64_t kIgnoredLabel = -100;

// A language model's sample, without the padding at its end.
struct TokenRow {
  int64_t size() const { return std::ssize(ids); }

  std::vector<int64_t> ids;
  std::vector<int64_t> targets;  // The token that follows, or kIgnoredLabel.

  std::vector<int64_t> positions;  // Empty if they count up from 0.
  std::vector<int64_t> mask;       // Empty if it would change nothing.
};

// How many positions a sample may have.
int64_t PositionsToTrain(const Language& language);

// Checks the sample that is in `row` of `data`, and shifts its labels. A token
// is a target only if it and the one before it are visible and in one document.
// A document starts at each position 0.
absl::StatusOr<TokenRow> ToTokenRow(const Language& language,
                                    const Dataset& data, int64_t row,
                                    const Sample& sample);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_TOKEN_ROW_H_
