#ifndef REGATTA_OPS_REWRITE_FLASH_ATTENTION_H_
#define REGATTA_OPS_REWRITE_FLASH_ATTENTION_H_

#include <vector>

#include "ir/core/function.h"

namespace regatta::rewrite {

// For each kernel of Target::Attention::kFlash, the indices of its ops: a
// matmul, elementwise ops and a softmax that only pass on the scores, and the
// matmul that reads those.
std::vector<std::vector<int>> FindFlashAttention(const ir::Function& function);

}  // namespace regatta::rewrite

#endif  // REGATTA_OPS_REWRITE_FLASH_ATTENTION_H_
