#include "ops/cpu/evaluate_kernel.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "ir/core/attrs.h"
#include "ops/cpu/kernel.h"
#include "ops/defs/op_def.h"

namespace regatta::cpu {
namespace {

class EvaluateKernel : public Kernel {
 public:
  EvaluateKernel(const ops::OpDef& def, const ops::OpView& op)
      : def_(def), attrs_(op.attrs), flops_(def.flops ? def.flops(op) : 0) {}

  std::string name() const override { return "evaluate:" + def_.type; }
  int64_t flops() const override { return flops_; }
  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* /*scratch*/) override {
    return def_.evaluate(attrs_, inputs, outputs);
  }

 private:
  const ops::OpDef& def_;
  ir::Attrs attrs_;
  int64_t flops_;
};

}  // namespace

std::unique_ptr<Kernel> MakeEvaluateKernel(const ops::OpDef& def,
                                           const ops::OpView& op) {
  return std::make_unique<EvaluateKernel>(def, op);
}

}  // namespace regatta::cpu
