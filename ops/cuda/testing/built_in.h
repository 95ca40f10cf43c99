#ifndef REGATTA_OPS_CUDA_TESTING_BUILT_IN_H_
#define REGATTA_OPS_CUDA_TESTING_BUILT_IN_H_

#include <string_view>

namespace regatta::gpu {

struct Entry;

// A kernel of ops/cuda/device, compiled for the host. Null if there is none.
const Entry* FindBuiltIn(std::string_view function);

}  // namespace regatta::gpu

#endif  // REGATTA_OPS_CUDA_TESTING_BUILT_IN_H_
