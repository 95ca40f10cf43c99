#include "ops/import/lowering.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "ops/import/paddle_op.h"

namespace regatta::ops::lowering {
namespace {

using Forms = absl::flat_hash_map<std::string, Form>;

constexpr std::string_view kPaddleDialect = "pd_op.";

std::vector<std::string_view> Words(std::string_view text, char separator) {
  return absl::StrSplit(text, separator, absl::SkipEmpty());
}

// Splits at the first `separator`. Without one, the second half is empty.
std::pair<std::string_view, std::string_view> Halves(
    std::string_view text, std::string_view separator) {
  const size_t at = text.find(separator);
  if (at == std::string_view::npos) return {text, ""};
  return {text.substr(0, at), text.substr(at + separator.size())};
}

void AddForms(std::string_view text, bool is_pir, void (*lower)(PaddleOp&),
              Forms& forms) {
  const auto [call, outputs] = Halves(text, " -> ");
  const auto [types, arguments] = Halves(call, "(");
  Form form;
  form.is_pir = is_pir;
  form.lower = lower;
  form.output_slots = Words(outputs.empty() ? "Out" : outputs, ' ');
  for (const std::string_view word : Words(Halves(arguments, ")").first, ' ')) {
    const auto [name, spellings] = Halves(word, "=");
    if (spellings.empty()) {
      form.operands.push_back(name);
    } else {
      form.aliases.push_back({name, Words(spellings, '|')});
    }
  }
  for (const std::string_view type : Words(types, ',')) {
    form.type = type;
    const bool add_dialect = is_pir && !absl::StrContains(type, '.');
    forms[absl::StrCat(add_dialect ? kPaddleDialect : "", type)] = form;
  }
}

Forms ParseForms() {
  Forms forms;
  for (const auto family : {
           ActivationLowerings, ArithmeticLowerings, ArrayLowerings,
           AttentionLowerings,  ControlLowerings,    ConvLowerings,
           CreationLowerings,   DetectionLowerings,  DiagonalLowerings,
           EinsumLowerings,     IndexLowerings,      JoinLowerings,
           LanguageLowerings,   LogicLowerings,      LossLowerings,
           MathLowerings,       MatmulLowerings,     NmsLowerings,
           NormLowerings,       PadLowerings,        PoolLowerings,
           QuantizeLowerings,   RandomLowerings,     RearrangeLowerings,
           ReduceLowerings,     ResizeLowerings,     RnnLowerings,
           SampleLowerings,     ScanLowerings,       SelectionLowerings,
           ShapeLowerings,      SliceLowerings,
       }) {
    for (const Lowering& lowering : family()) {
      AddForms(lowering.pir, /*is_pir=*/true, lowering.lower, forms);
      AddForms(lowering.legacy, /*is_pir=*/false, lowering.lower, forms);
    }
  }
  return forms;
}

const Forms& AllForms() {
  static const absl::NoDestructor<Forms> kForms(ParseForms());
  return *kForms;
}

}  // namespace

const Form* FindForm(std::string_view op_type) {
  auto found = AllForms().find(op_type);
  if (found == AllForms().end() && op_type.starts_with(kPaddleDialect)) {
    found = AllForms().find(absl::StripSuffix(op_type, "_"));
  }
  return found == AllForms().end() ? nullptr : &found->second;
}

std::vector<std::string> FormTypes() {
  std::vector<std::string> types;
  for (const auto& [type, form] : AllForms()) types.push_back(type);
  std::ranges::sort(types);
  return types;
}

std::string_view WithoutDialect(std::string_view op_type) {
  return absl::StripPrefix(absl::StripPrefix(op_type, kPaddleDialect),
                           "custom_op.");
}

}  // namespace regatta::ops::lowering
