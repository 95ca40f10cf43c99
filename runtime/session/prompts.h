#ifndef REGATTA_RUNTIME_SESSION_PROMPTS_H_
#define REGATTA_RUNTIME_SESSION_PROMPTS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "framework/io/dataset.h"

namespace regatta {

struct Prompt {
  std::vector<int64_t> tokens;
  std::string place;  // For messages, such as "prompts.jsonl: line 3".
};

// The rows of the array `name`, or else of `input_ids`, without the tokens for
// which an `attention_mask` has 0.
absl::StatusOr<std::vector<Prompt>> ReadPrompts(const Dataset& data,
                                                const std::string& name);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_PROMPTS_H_
