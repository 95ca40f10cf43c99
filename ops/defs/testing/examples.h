#ifndef REGATTA_OPS_DEFS_TESTING_EXAMPLES_H_
#define REGATTA_OPS_DEFS_TESTING_EXAMPLES_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "framework/base/status_macros.h"
#include "framework/base/tensor.h"
#include "ops/defs/example.h"
#include "ops/defs/registry.h"

namespace regatta::ops {

inline std::vector<TensorType> TypesOf(const std::vector<Tensor>& tensors) {
  std::vector<TensorType> types;
  for (const Tensor& tensor : tensors) types.push_back(tensor.type());
  return types;
}

inline OpExample DrawExample(std::string_view type, int seed) {
  ExampleSource source(seed);
  return FindOp(type)->example(source);
}

// Runs an op on results that hold `stale` until it writes them.
inline absl::StatusOr<std::vector<Tensor>> RunOp(std::string_view type,
                                                 const OpExample& use,
                                                 double stale = 77) {
  const OpDef& def = *FindOp(type);
  REGATTA_ASSIGN_OR_RETURN(const std::vector<TensorType> types,
                           def.infer(TypesOf(use.inputs), use.attrs));
  std::vector<Tensor> outputs;
  for (const TensorType& result : types) {
    outputs.push_back(Tensor::Full(result, stale));
  }
  REGATTA_RETURN_IF_ERROR(
      def.evaluate(use.attrs, use.inputs, absl::MakeSpan(outputs)));
  return outputs;
}

}  // namespace regatta::ops

#endif  // REGATTA_OPS_DEFS_TESTING_EXAMPLES_H_
