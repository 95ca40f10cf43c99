#ifndef REGATTA_OPS_CPU_TESTING_KERNEL_CHECKS_H_
#define REGATTA_OPS_CPU_TESTING_KERNEL_CHECKS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "gtest/gtest.h"
#include "ops/cpu/kernel.h"
#include "ops/cpu/request.h"
#include "ops/defs/example.h"

namespace regatta::cpu {

// Runs `kernel` as the executor might: with weights packed from unaligned
// copies, in place where it allows, and on outputs and scratch full of NaNs.
absl::StatusOr<std::vector<Tensor>> RunKernel(Kernel& kernel,
                                              const KernelRequest& request,
                                              std::vector<Tensor> inputs);

// A copy whose elements are not aligned.
Tensor Unaligned(const Tensor& tensor);

// Puts a few NaNs and infinities in a float32 tensor.
void AddSpecialValues(ops::ExampleSource& source, Tensor& tensor);

// Whether NaNs and infinities are the same, and the rest differ by at most
// `tolerance` times the largest expected value, or times 1 if that is more.
testing::AssertionResult IsClose(const Tensor& actual, const Tensor& expected,
                                 double tolerance = 1e-5);

}  // namespace regatta::cpu

#endif  // REGATTA_OPS_CPU_TESTING_KERNEL_CHECKS_H_
