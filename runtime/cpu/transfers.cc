#include "runtime/cpu/transfers.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/layout/process_mesh.h"
#include "auto_parallel/partition/rank_program.h"
#include "auto_parallel/reshard/step.h"
#include "framework/base/shape.h"
#include "framework/base/status_macros.h"
#include "framework/base/tensor.h"
#include "ir/core/function.h"
#include "ops/collective/communicator.h"
#include "ops/cpu/kernel.h"
#include "runtime/lower/order.h"
#include "runtime/transfer/transfer.h"

namespace regatta {
namespace {

class TransferKernel : public cpu::Kernel {
 public:
  explicit TransferKernel(Transfers::Entry& entry) : entry_(entry) {}

 protected:
  Transfers::Entry& entry_;
};

class LocalKernel : public TransferKernel {
 public:
  using TransferKernel::TransferKernel;

  std::string name() const override { return std::string(entry_.name); }
  int64_t scratch_bytes() const override {
    return entry_.transfer->scratch_bytes();
  }
  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* scratch) override {
    return entry_.transfer->Run(inputs[0].bytes(), outputs[0].bytes(), scratch);
  }
};

class StartKernel : public TransferKernel {
 public:
  using TransferKernel::TransferKernel;

  std::string name() const override {
    return absl::StrCat(entry_.name, " start");
  }
  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<Tensor> outputs,
                   std::byte* /*scratch*/) override {
    entry_.transfer->Start(inputs[0].bytes(), outputs[0].bytes(),
                           outputs[1].bytes());
    entry_.in_flight = true;
    return absl::OkStatus();
  }
};

class WaitKernel : public TransferKernel {
 public:
  using TransferKernel::TransferKernel;

  std::string name() const override {
    return absl::StrCat(entry_.name, " wait");
  }
  absl::Status Run(absl::Span<const Tensor> /*inputs*/,
                   absl::Span<Tensor> /*outputs*/,
                   std::byte* /*scratch*/) override {
    entry_.in_flight = false;
    return entry_.transfer->Finish();
  }
};

}  // namespace

absl::Status Transfers::Prepare(absl::Span<const ReshardStep> steps,
                                const ProcessMesh& mesh, Communicator& world,
                                ir::Function& function) {
  for (ir::Op& op : function.ops) {
    if (op.type != kReshardOp) continue;
    const ReshardStep& step = steps[op.attrs.Int("step")];
    const TensorType& input = function.TypeOf(op.inputs[0]);
    REGATTA_ASSIGN_OR_RETURN(Transfer transfer,
                             Transfer::Create(step, input.dtype, mesh, world));
    if (transfer.input_type() != input ||
        transfer.output_type() != function.TypeOf(op.outputs[0])) {
      return absl::InternalError(absl::StrCat(
          ir::DescribeOp(op), ": its shards do not match its layouts"));
    }
    op.attrs.Set("transfer", static_cast<int64_t>(entries_.size()));
    op.attrs.Set("staging_bytes", transfer.scratch_bytes());
    // For dumps, and to tell weights apart: indices vary between programs.
    op.attrs.Set("layouts",
                 absl::StrCat(StepKindName(step.kind), " of ",
                              ShapeToString(step.from.shape()), " ",
                              LayoutToString(step.from, mesh), " to ",
                              LayoutToString(step.to, mesh)));
    entries_.push_back({StepKindName(step.kind), std::move(transfer)});
  }
  return absl::OkStatus();
}

std::unique_ptr<cpu::Kernel> Transfers::MakeKernel(const ir::Op& op) {
  const auto entry = [&]() -> Entry& {
    return entries_[op.attrs.Int("transfer")];
  };
  if (op.type == kReshardOp) return std::make_unique<LocalKernel>(entry());
  if (op.type == kStartOp) return std::make_unique<StartKernel>(entry());
  if (op.type == kWaitOp) return std::make_unique<WaitKernel>(entry());
  return nullptr;
}

void Transfers::AbandonUnfinished() {
  for (Entry& entry : entries_) {
    if (std::exchange(entry.in_flight, false)) entry.transfer->Abandon();
  }
}

}  // namespace regatta
