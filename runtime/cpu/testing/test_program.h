#ifndef REGATTA_RUNTIME_CPU_TESTING_TEST_PROGRAM_H_
#define REGATTA_RUNTIME_CPU_TESTING_TEST_PROGRAM_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "framework/base/tensor.h"
#include "ir/core/attrs.h"
#include "ir/core/function.h"

namespace regatta {

// A function of core ops, with data for its inputs.
struct TestProgram {
  ir::ValueId Input(Tensor data);

  // Returns kNoValue, and adds nothing, if the op refuses its operands.
  ir::ValueId Add(const std::string& type, const ir::ValueIds& operands,
                  const ir::Attrs& attrs = {});

  void Output(ir::ValueId value);

  ir::Function Fused() const;

  // Runs the fused function on two threads. Kernels get unaligned operands and
  // work in place where they can, and it is an error if one writes out of
  // bounds.
  absl::StatusOr<std::vector<Tensor>> RunFused() const;

  ir::Function function;
  std::vector<Tensor> inputs;
};

}  // namespace regatta

#endif  // REGATTA_RUNTIME_CPU_TESTING_TEST_PROGRAM_H_
