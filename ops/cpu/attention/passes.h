#ifndef REGATTA_OPS_CPU_ATTENTION_PASSES_H_
#define REGATTA_OPS_CPU_ATTENTION_PASSES_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "ir/core/attrs.h"
#include "ops/cpu/attention/routines.h"
#include "ops/cpu/kernel.h"
#include "ops/cpu/request.h"
#include "ops/defs/attention.h"
#include "ops/defs/registry.h"

// The kernels that MakeAttention chooses from.

namespace regatta::cpu::attention {

class Pass : public Kernel {
 public:
  std::string name() const override { return name_; }
  int64_t flops() const override { return flops_; }

 protected:
  Pass(std::string_view name, const KernelRequest& request,
       const Routines& routines)
      : routines_(routines),
        attrs_(request.op.attrs),
        sizes_(ops::AttentionSizes::Of(request.op.inputs[0].shape,
                                       request.op.inputs[2].shape)),
        name_(absl::StrCat(routines.name, ":", name)),
        flops_(ops::FindOp(request.type)->flops(request.op)) {}

  const Routines& routines_;
  const ir::Attrs attrs_;
  const ops::AttentionSizes sizes_;

 private:
  std::string name_;
  int64_t flops_;
};

std::unique_ptr<Kernel> MakeForward(const KernelRequest& request,
                                    const Routines& routines);
std::unique_ptr<Kernel> MakeBackward(const KernelRequest& request,
                                     const Routines& routines);

// The forward pass for a few queries without dropout, as when generating.
std::unique_ptr<Kernel> MakeDecoding(const KernelRequest& request,
                                     const Routines& routines);

}  // namespace regatta::cpu::attention

#endif  // REGATTA_OPS_CPU_ATTENTION_PASSES_H_
