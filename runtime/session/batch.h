#ifndef REGATTA_RUNTIME_SESSION_BATCH_H_
#define REGATTA_RUNTIME_SESSION_BATCH_H_

#include <cstdint>
#include <string>
#include <vector>

#include "framework/base/tensor.h"

namespace regatta {

// The inputs of one step.
struct Batch {
  std::vector<NamedTensor> arrays;
  int64_t samples = 0;
  int64_t tokens = 0;  // Of a language model's samples, without padding.

  // Where each row of the arrays is in the data, or nothing if they are packed.
  // If there is a `file`, these are its lines.
  std::vector<int64_t> rows;
  std::string file;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_BATCH_H_
