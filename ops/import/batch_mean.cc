#include "ops/import/batch_mean.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "framework/base/status_macros.h"
#include "framework/block_desc.h"
#include "framework/op_desc.h"
#include "framework/pir_names.h"
#include "framework/program_desc.h"
#include "framework/var_desc.h"
#include "ir/node.h"

namespace regatta::ops {
namespace {

// Follows scale(sum(kldiv_loss(...)), full(-1)) through ops that come in order.
class Matcher {
 public:
  explicit Matcher(const ProgramDesc& program) : program_(program) {}

  absl::Status Visit(const OpDesc& op, const BlockDesc& block) {
    for (const int32_t index : op.SubBlocks()) {
      const BlockDesc& inner = program_.block(index);
      for (const OpDesc& nested : inner.ops()) {
        REGATTA_RETURN_IF_ERROR(Visit(nested, inner));
      }
    }
    const std::vector<std::string>& results = op.Output(kPirResults);
    const VarDesc* result =
        results.empty() ? nullptr : block.FindVarRecursive(results[0]);
    if (result == nullptr) return absl::OkStatus();
    const std::vector<int64_t>& shape = result->shape();
    if (op.type() == "pd_op.kldiv_loss" && !shape.empty() && shape[0] < 0) {
      parts_[results[0]] = Part::kDivergences;
    } else if (op.type() == "pd_op.sum" && shape.empty() &&
               Reads(op, 0, Part::kDivergences)) {
      parts_[results[0]] = Part::kSum;
    } else if (op.type() == "pd_op.full" && Has(op, "value", -1)) {
      parts_[results[0]] = Part::kMinusOne;
    } else if (op.type() == "pd_op.scale" && Reads(op, 0, Part::kSum) &&
               Reads(op, 1, Part::kMinusOne) && Has(op, "bias", 0)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "scale '", results[0],
          "' negates the sum of a kl_div, which is how Paddle wrongly saves "
          "reduction='batchmean' when the batch size is unknown; use "
          "reduction='sum' and divide by paddle.shape(input)[0], or if the "
          "sign is meant, negate before summing"));
    }
    return absl::OkStatus();
  }

 private:
  enum class Part : uint8_t { kDivergences, kSum, kMinusOne };

  static bool Has(const OpDesc& op, std::string_view name, double number) {
    const auto value = op.Attr<double>(name);
    return value.ok() && *value == number;
  }

  bool Reads(const OpDesc& op, size_t operand, Part part) const {
    const std::vector<std::string>& operands = op.Input(kPirOperands);
    if (operand >= operands.size()) return false;
    const auto found = parts_.find(operands[operand]);
    return found != parts_.end() && found->second == part;
  }

  const ProgramDesc& program_;
  absl::flat_hash_map<std::string_view, Part> parts_;  // By var.
};

}  // namespace

absl::Status RefuseBatchMeanOfUnknownSize(const ProgramDesc& program,
                                          absl::Span<ir::Node* const> ops) {
  Matcher matcher(program);
  for (const ir::Node* node : ops) {
    REGATTA_RETURN_IF_ERROR(matcher.Visit(*node->op(), program.block(0)));
  }
  return absl::OkStatus();
}

}  // namespace regatta::ops
