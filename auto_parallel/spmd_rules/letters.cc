#include "auto_parallel/spmd_rules/letters.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ops/defs/signatures.h"

namespace regatta::spmd {

struct Letters::Term {
  bool is_run() const { return absl::ascii_isupper(letters[0]); }

  std::string_view letters;
  bool broadcasts = false;
};

Letters::Letters(const OpCall& call) : call_(call) {}

std::vector<Letters::Term> Letters::Parse(std::string_view pattern) {
  std::vector<Term> terms;
  for (size_t at = 0; at < pattern.size(); ++at) {
    if (pattern[at] == '?') {
      terms.back().broadcasts = true;
    } else if (pattern[at] == '(') {
      const size_t close = pattern.find(')', at);
      terms.push_back({pattern.substr(at + 1, close - at - 1)});
      at = close;
    } else {
      terms.push_back({pattern.substr(at, 1)});
    }
  }
  return terms;
}

void Letters::Define(char letter, int64_t size) { DefineRun(letter, {size}); }

void Letters::DefineRun(char letter, absl::Span<const int64_t> sizes) {
  ops::DimFactors& factors = factors_[letter];
  for (int64_t size : sizes) factors.push_back(signature_.AddFactor(size));
}

Shape Letters::SizesOf(char letter) const {
  Shape sizes;
  for (int factor : factors_.at(letter)) {
    sizes.push_back(signature_.factors[factor].size);
  }
  return sizes;
}

bool Letters::MatchRun(const Term& term, absl::Span<const int64_t> sizes,
                       ops::TensorFactors& tensor) {
  const char letter = term.letters[0];
  if (!factors_.contains(letter)) DefineRun(letter, sizes);
  const Shape full = SizesOf(letter);
  const Shape given(sizes.begin(), sizes.end());
  if ((term.broadcasts ? ops::BroadcastShapes({given, full}) : given) != full) {
    return false;
  }
  ops::TensorFactors run;
  for (int factor : factors_[letter]) run.push_back({factor});
  for (const ops::DimFactors& dim : ops::BroadcastFactors(given, full, run)) {
    tensor.push_back(dim);
  }
  return true;
}

bool Letters::MatchDim(const Term& term, int64_t size, ops::DimFactors& dim) {
  if (term.letters == "1") return size == 1;
  if (term.letters == "#") {
    dim = {signature_.AddFactor(size, ops::FactorKind::kWhole)};
    return true;
  }
  Shape known;
  for (char letter : term.letters) {
    if (factors_.contains(letter)) known.push_back(SizesOf(letter)[0]);
  }
  if (!CheckShape(known).ok()) return false;
  int64_t product = NumElements(known);
  for (char letter : term.letters) {
    if (!factors_.contains(letter)) {
      Define(letter, product == 0 ? 1 : size / product);
      product *= SizesOf(letter)[0];
    }
    dim.push_back(factors_[letter][0]);
  }
  if (product == size) return true;
  dim.clear();
  return term.broadcasts && size == 1;
}

bool Letters::MatchShape(std::string_view pattern,
                         absl::Span<const int64_t> shape,
                         ops::TensorFactors& tensor) {
  const std::vector<Term> terms = Parse(pattern);
  const bool has_run = std::ranges::any_of(terms, &Term::is_run);
  const int64_t run_length = std::ssize(shape) - std::ssize(terms) + 1;
  if (has_run ? run_length < 0 : run_length != 1) return false;
  for (const Term& term : terms) {
    const bool matches = term.is_run()
                             ? MatchRun(term, shape.first(run_length), tensor)
                             : MatchDim(term, shape[0], tensor.emplace_back());
    if (!matches) return false;
    shape.remove_prefix(term.is_run() ? run_length : 1);
  }
  return true;
}

std::string Letters::Spell(std::string_view pattern) const {
  const auto append_letter = [&](std::string* text, char letter) {
    if (factors_.contains(letter)) {
      absl::StrAppend(text, absl::StrJoin(SizesOf(letter), ", "));
    } else if (absl::ascii_isupper(letter)) {
      absl::StrAppend(text, "...");
    } else {
      absl::StrAppend(text, letter == '1' ? "1" : "any");
    }
  };
  std::vector<std::string> dims;
  for (const Term& term : Parse(pattern)) {
    dims.push_back(absl::StrJoin(term.letters, "*", append_letter));
  }
  std::erase(dims, "");
  return absl::StrJoin(dims, ", ");
}

absl::Status Letters::Match(std::initializer_list<std::string_view> patterns) {
  for (std::string_view pattern : patterns) {
    const int index = static_cast<int>(signature_.operands.size());
    const std::string wanted = Spell(pattern);
    ops::TensorFactors tensor;
    if (call_.has_input(index) &&
        !MatchShape(pattern, call_.input(index), tensor)) {
      return Refuse("input ", index, " is ", ShapeToString(call_.input(index)),
                    ", which does not fit [", wanted, "]");
    }
    signature_.operands.push_back(tensor);
  }
  return absl::OkStatus();
}

void Letters::SetKind(std::string_view letters, ops::FactorKind kind) {
  for (char letter : letters) {
    if (!factors_.contains(letter)) continue;
    for (int factor : factors_[letter]) signature_.factors[factor].kind = kind;
  }
}

void Letters::SetWhole(std::string_view letters) {
  SetKind(letters, ops::FactorKind::kWhole);
}

void Letters::SetContiguous(std::string_view letters) {
  for (char letter : letters) {
    for (int factor : factors_.at(letter)) {
      signature_.factors[factor].contiguous = true;
    }
  }
}

ops::Signature Letters::WithResults(
    absl::Span<const std::string_view> patterns) const {
  ops::Signature signature = signature_;
  for (std::string_view pattern : patterns) {
    ops::TensorFactors& tensor = signature.results.emplace_back();
    for (const Term& term : Parse(pattern)) {
      if (!term.is_run()) tensor.emplace_back();
      if (term.letters == "1") continue;
      for (char letter : term.letters) {
        for (int factor : factors_.at(letter)) {
          (term.is_run() ? tensor.emplace_back() : tensor.back())
              .push_back(factor);
        }
      }
    }
  }
  return signature;
}

}  // namespace regatta::spmd
