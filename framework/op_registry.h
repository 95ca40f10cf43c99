#ifndef REGATTA_FRAMEWORK_OP_REGISTRY_H_
#define REGATTA_FRAMEWORK_OP_REGISTRY_H_

// Ops that bring their own schema and kernel. From any target with
// `alwayslink = True`:
//
//   REGATTA_REGISTER_OP({
//       .schema = {.type = "gap", .inputs = {{"X"}}, .outputs = {{"Out"}}},
//       .infer_types = InferGapTypes,
//       .kernels = {{regatta::DeviceType::kCpu, RunGap}},
//   });

#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "framework/base/shape.h"
#include "framework/block_desc.h"
#include "framework/kernel_context.h"
#include "framework/op_desc.h"
#include "framework/op_schema.h"
#include "framework/paddle_types.h"
#include "framework/place.h"
#include "framework/scope.h"

namespace regatta {

// Each function here is given an op that OpSchema::Apply returned, and lists
// follow that op's InputArgumentNames() and OutputArgumentNames().
struct OpInfo {
  using Kernel = std::function<absl::Status(const KernelContext&)>;

  OpSchema schema;
  // The outputs' dtypes and shapes from the inputs'. Without it, only an op
  // whose program gives every size of its outputs can be planned.
  std::function<absl::StatusOr<std::vector<TensorType>>(
      const OpDesc& op, absl::Span<const TensorType> inputs)>
      infer_types = nullptr;
  // The type of var of all the outputs. Without it, they are dense.
  std::function<VarType(const OpDesc& op, absl::Span<const VarType> inputs)>
      infer_var_type = nullptr;
  std::map<DeviceType, Kernel> kernels = {};
};

// Fails if the type is taken, or if the schema contradicts itself. Like the
// rest of the registry, it is thread-safe.
absl::Status RegisterOp(OpInfo info);

// Null if the type is not registered; otherwise valid for ever.
const OpInfo* FindOp(std::string_view type);

// Checks `op` against its schema and runs its kernel for `place`.
absl::Status RunOp(const OpDesc& op, Scope& scope, Place place = {});

// Sets the type of each of `op`'s output vars, declaring in `block` those that
// it cannot see yet.
absl::Status InferVarType(const OpDesc& op, BlockDesc& block);

namespace internal {
// A failure here is a fault in the program's source, so it aborts.
bool RegisterOpAtStartup(OpInfo info);
}  // namespace internal

}  // namespace regatta

#define REGATTA_REGISTER_OP(...) \
  REGATTA_REGISTER_OP_AT(__COUNTER__, __VA_ARGS__)
#define REGATTA_REGISTER_OP_AT(id, ...) REGATTA_REGISTER_OP_AS(id, __VA_ARGS__)
#define REGATTA_REGISTER_OP_AS(id, ...)                           \
  [[maybe_unused]] static const bool regatta_registered_op_##id = \
      ::regatta::internal::RegisterOpAtStartup(__VA_ARGS__)

#endif  // REGATTA_FRAMEWORK_OP_REGISTRY_H_
