#ifndef REGATTA_OPS_CPU_ATTENTION_H_
#define REGATTA_OPS_CPU_ATTENTION_H_

#include <memory>

#include "ops/cpu/kernel.h"
#include "ops/cpu/request.h"

namespace regatta::cpu {

// For kAttentionOp. Each thread holds the scores of a few queries at a time.
std::unique_ptr<Kernel> MakeAttention(const KernelRequest& request);

}  // namespace regatta::cpu

#endif  // REGATTA_OPS_CPU_ATTENTION_H_
