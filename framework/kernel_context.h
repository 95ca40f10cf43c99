#ifndef REGATTA_FRAMEWORK_KERNEL_CONTEXT_H_
#define REGATTA_FRAMEWORK_KERNEL_CONTEXT_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "framework/op_desc.h"
#include "framework/place.h"
#include "framework/scope.h"

namespace regatta {

// What a kernel sees of the op that it runs. Tensors share their buffers, so
// those returned here are the scope's own.
class KernelContext {
 public:
  // `op` and `scope` must outlive the context.
  KernelContext(const OpDesc& op, Scope& scope, Place place)
      : op_(op), scope_(scope), place_(place) {}

  const OpDesc& op() const { return op_; }
  Scope& scope() const { return scope_; }
  Place place() const { return place_; }

  // The one tensor in a slot.
  absl::StatusOr<Tensor> Input(std::string_view slot) const;
  // All of them, for a duplicable or optional slot.
  absl::StatusOr<std::vector<Tensor>> Inputs(std::string_view slot) const;

  // The tensor to fill for var `position` of a slot. If the caller put one of
  // this type in the scope, it is that one, so a step need not allocate.
  absl::StatusOr<Tensor> Output(std::string_view slot, const TensorType& type,
                                size_t position = 0) const;

 private:
  const OpDesc& op_;
  Scope& scope_;
  Place place_;
};

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_KERNEL_CONTEXT_H_
