#ifndef REGATTA_AUTO_PARALLEL_SPMD_RULES_RULE_DEF_H_
#define REGATTA_AUTO_PARALLEL_SPMD_RULES_RULE_DEF_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "auto_parallel/factors/choose.h"
#include "framework/base/shape.h"
#include "ir/core/attrs.h"
#include "ops/defs/signature.h"

// A rule is only a description of an op's factors. This is what it gets, and
// what it gives.

namespace regatta::spmd {

using Shapes = std::vector<std::optional<Shape>>;  // Nothing if left out.

// One use of an op. Its input count and its attributes' names and kinds fit.
struct OpCall {
  const Shape& input(int index) const { return *inputs[index]; }
  bool has_input(int index) const { return inputs[index].has_value(); }
  int rank() const { return static_cast<int>(input(0).size()); }
  std::vector<Shape> PresentInputs() const;

  // An attribute that holds dimensions of a tensor of rank `rank`, which may
  // count from the end.
  absl::StatusOr<int> Axis(std::string_view attr, int rank) const;
  absl::StatusOr<Ints> DistinctAxes(std::string_view attr, int rank) const;

  std::string_view name;
  Shapes inputs;   // With an entry for every optional one.
  Shapes outputs;  // Known only in reverse.
  ir::Attrs attrs;
  bool is_for_gradient = false;
};

struct Description {
  // NOLINTNEXTLINE(google-explicit-constructor)
  Description(ops::Signature signature, std::vector<Addend> addends = {})
      : signature(std::move(signature)), addends(std::move(addends)) {}

  // An input that is left out is an operand without dimensions. Those at the
  // end may be missing.
  ops::Signature signature;
  std::vector<Addend> addends;
  std::vector<std::string_view> slots;  // Of RuleDef::inputs; see Describe.
};
using Described = absl::StatusOr<Description>;

// The outputs whose gradients NAME_grad takes.
enum class Gradient : uint8_t { kNone, kOfFirst, kOfSecond, kOfAll };

// An aggregate, written in tables. Lists of words are separated by spaces.
struct RuleDef {
  std::string_view names;

  // Such as "x #index bias?". A `#` input has no gradient, a `?` one may be
  // left out, and one that ends in `...` is a list of one or more.
  std::string_view inputs;

  Described (*describe)(const OpCall&) = nullptr;

  // The attributes that `describe` reads, and the op's other ones. Any other
  // name is taken for a mistake, unless `describe` reads none. With kAsGiven,
  // `describe` gets and checks them all.
  ir::Attrs defaults;
  std::string_view ignored;
  static constexpr std::string_view kAsGiven = "*";

  Gradient gradient = Gradient::kOfFirst;
};

std::vector<RuleDef> AttentionRules();
std::vector<RuleDef> ConvRules();
std::vector<RuleDef> ElementwiseRules();
std::vector<RuleDef> GenericRules();
std::vector<RuleDef> IndexRules();
std::vector<RuleDef> LossRules();
std::vector<RuleDef> MatmulRules();
std::vector<RuleDef> NormRules();
std::vector<RuleDef> ReductionRules();
std::vector<RuleDef> ReshapeRules();
std::vector<RuleDef> SliceRules();

// Rules know no dtypes, so an input is a float wherever it can be one.
DataType DtypeOfSlot(std::string_view slot);

// Null unless `type` is a core or registered op that has operands.
const RuleDef* FindCoreRule(std::string_view type);
absl::StatusOr<ops::Signature> CoreSignature(std::string_view type,
                                             absl::Span<const Shape> inputs,
                                             const ir::Attrs& attrs);

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::StatusOr<int> NormalizeAxis(std::string_view attr, int64_t axis,
                                  int rank);

// Every dimension of a tensor of rank `rank`.
Ints AllAxes(int rank);

// `signature`, where partial sums of exactly these operands pass through.
ops::Signature Linear(ops::Signature signature,
                      absl::Span<const int> operands = {0});
// Those of either of two operands do.
ops::Signature Bilinear(ops::Signature signature, int first = 0,
                        int second = 1);
// The op only moves these operands' elements, so any partial passes.
ops::Signature Moving(ops::Signature signature,
                      absl::Span<const int> operands = {0});
std::vector<int> AllOperands(const ops::Signature& signature);

// Refuses a shape that is past the limits.
absl::StatusOr<Shape> ShapeOf(const ops::Signature& signature,
                              const ops::TensorFactors& tensor);

}  // namespace regatta::spmd

#endif  // REGATTA_AUTO_PARALLEL_SPMD_RULES_RULE_DEF_H_
