#include "runtime/cpu/testing/test_program.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "framework/base/shape.h"
#include "framework/base/status_macros.h"
#include "framework/base/tensor.h"
#include "ir/core/attrs.h"
#include "ir/core/function.h"
#include "ops/cpu/parallel.h"
#include "ops/defs/registry.h"
#include "ops/passes/evaluate.h"
#include "ops/rewrite/lower.h"
#include "paddle2cinn/fusion/fuse.h"
#include "runtime/cpu/fusion_kernel.h"

namespace regatta {
namespace {

// Unaligned tensors, each between two margins.
class GuardedMemory {
 public:
  Tensor Allocate(const TensorType& type) {
    blocks_.emplace_back(type.byte_size() + 2 * kMargin, kUnwritten);
    return Tensor(type, blocks_.back().data() + kMargin);
  }

  bool MarginsAreIntact() const {
    return std::ranges::all_of(blocks_, [](const auto& block) {
      return std::count(block.begin(), block.begin() + kMargin, kUnwritten) +
                 std::count(block.end() - kMargin, block.end(), kUnwritten) ==
             2 * kMargin;
    });
  }

 private:
  static constexpr int64_t kMargin = 65;
  static constexpr std::byte kUnwritten{0xAB};

  std::deque<std::vector<std::byte>> blocks_;
};

absl::StatusOr<std::vector<Tensor>> RunKernel(const ir::Function& function,
                                              const ir::Op& op,
                                              std::vector<Tensor> operands) {
  REGATTA_ASSIGN_OR_RETURN(const auto kernel, MakeFusionKernel(op));
  GuardedMemory memory;
  std::vector<Tensor> results;
  for (const TensorType& type : function.TypesOf(op.outputs)) {
    results.push_back(memory.Allocate(type));
  }
  for (int i = 0; i < std::ssize(operands); ++i) {
    Tensor copy = memory.Allocate(operands[i].type());
    std::copy_n(operands[i].bytes(), copy.byte_size(), copy.bytes());
    operands[i] = copy;
    if (kernel->CanOverwrite(i) && copy.byte_size() == results[0].byte_size()) {
      results[0] = Tensor(results[0].type(), copy.bytes());
    }
  }
  Tensor scratch =
      memory.Allocate({DataType::kUInt8, {kernel->scratch_bytes()}});
  REGATTA_RETURN_IF_ERROR(
      kernel->Run(operands, absl::MakeSpan(results), scratch.bytes()));
  if (!memory.MarginsAreIntact()) return absl::InternalError("a stray write");
  for (Tensor& result : results) result = result.Clone();
  return results;
}

}  // namespace

ir::ValueId TestProgram::Input(Tensor data) {
  const ir::ValueId value = function.AddValue(data.type());
  function.inputs.push_back({absl::StrCat("in", inputs.size()), value});
  inputs.push_back(std::move(data));
  return value;
}

ir::ValueId TestProgram::Add(const std::string& type,
                             const ir::ValueIds& operands,
                             const ir::Attrs& attrs) {
  const auto types =
      ops::FindOp(type)->infer(function.TypesOf(operands), attrs);
  if (!types.ok()) return ir::kNoValue;
  return function.AddOp({.type = type, .inputs = operands, .attrs = attrs},
                        *types)[0];
}

void TestProgram::Output(ir::ValueId value) {
  function.outputs.push_back(
      {absl::StrCat("out", function.outputs.size()), value});
}

ir::Function TestProgram::Fused() const {
  ir::Function fused = function;
  rewrite::FuseLoops(fused, {});
  return fused;
}

absl::StatusOr<std::vector<Tensor>> TestProgram::RunFused() const {
  const cpu::ThreadScope threads(2);
  const ir::Function fused = Fused();
  std::vector<Tensor> values(fused.values.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    values[fused.inputs[i].value] = inputs[i];
  }
  for (const ir::Op& op : fused.ops) {
    std::vector<Tensor> operands;
    for (const ir::ValueId input : op.inputs) {
      if (values[input].type() != fused.TypeOf(input)) {
        return absl::InternalError("a value is read before it is defined");
      }
      operands.push_back(values[input]);
    }
    REGATTA_ASSIGN_OR_RETURN(
        const std::vector<Tensor> results,
        cinn::FusedRegion(op) != nullptr
            ? RunKernel(fused, op, operands)
            : ops::EvaluateOp(op.type, operands, op.attrs));
    for (size_t i = 0; i < results.size(); ++i)
      values[op.outputs[i]] = results[i];
  }
  std::vector<Tensor> outputs;
  for (const ir::Binding& output : fused.outputs) {
    outputs.push_back(values[output.value]);
  }
  return outputs;
}

}  // namespace regatta
