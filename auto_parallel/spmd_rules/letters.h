#ifndef REGATTA_AUTO_PARALLEL_SPMD_RULES_LETTERS_H_
#define REGATTA_AUTO_PARALLEL_SPMD_RULES_LETTERS_H_

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "auto_parallel/spmd_rules/rule_def.h"
#include "ops/defs/signature.h"

namespace regatta::spmd {

// Builds a signature from einsum-like patterns, and checks the shapes on the
// way. In a pattern, such as "B(hg)d":
//
//   d      a factor, whose size its first use fixes
//   B      a run of any number of dimensions; a pattern has at most one
//   (hg)   a product of factors, of which at most one is new
//   d? B?  may be broadcast to what an earlier pattern said
//   1      a dimension of size 1
//   #      a dimension that corresponds to no other, and stays whole
class Letters {
 public:
  explicit Letters(const OpCall& call);

  // For a letter that no input gives.
  void Define(char letter, int64_t size);
  void DefineRun(char letter, absl::Span<const int64_t> sizes);

  // Matches the next inputs. One that is left out matches anything.
  absl::Status Match(std::initializer_list<std::string_view> patterns);

  // Letters that nothing has defined are skipped.
  void SetKind(std::string_view letters, ops::FactorKind kind);
  void SetWhole(std::string_view letters);
  // The op needs the offset of its shard along these.
  void SetContiguous(std::string_view letters);

  ops::Signature WithResults(absl::Span<const std::string_view> patterns) const;

 private:
  struct Term;
  static std::vector<Term> Parse(std::string_view pattern);

  bool MatchShape(std::string_view pattern, absl::Span<const int64_t> shape,
                  ops::TensorFactors& tensor);
  bool MatchRun(const Term& term, absl::Span<const int64_t> sizes,
                ops::TensorFactors& tensor);
  bool MatchDim(const Term& term, int64_t size, ops::DimFactors& dim);
  Shape SizesOf(char letter) const;
  std::string Spell(std::string_view pattern) const;  // With the known sizes.

  const OpCall& call_;
  ops::Signature signature_;
  std::map<char, ops::DimFactors> factors_;
};

}  // namespace regatta::spmd

#endif  // REGATTA_AUTO_PARALLEL_SPMD_RULES_LETTERS_H_
