#include "auto_parallel/explain/why.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "auto_parallel/explain/outline.h"
#include "auto_parallel/layout/layout_text.h"
#include "framework/base/format.h"

namespace regatta {
namespace {

std::string ListText(const PlanReport& planned,
                     const std::vector<Alternative>& list) {
  const auto layouts = [&](const std::vector<Layout>& some) {
    return absl::StrJoin(some, " ", [&](std::string* out, const Layout& one) {
      *out += LayoutToString(one, planned.step.forward.mesh);
    });
  };
  const auto chosen = std::ranges::find_if(list, &Alternative::is_chosen);
  Table rows = {{"", "step", "change", "memory", "change"}};
  for (const Alternative& each : list) {
    const double seconds = each.step_seconds - chosen->step_seconds;
    const int64_t bytes =
        each.peak_bytes_per_device - chosen->peak_bytes_per_device;
    rows.push_back(
        {absl::StrCat(layouts(each.operands),
                      each.operands.empty() ? "" : " -> ",
                      layouts(each.results)),
         FormatSeconds(each.step_seconds),
         each.is_chosen ? "chosen"
                        : absl::StrCat(seconds < 0 ? "-" : "+",
                                       FormatSeconds(std::abs(seconds))),
         FormatBytes(each.peak_bytes_per_device),
         each.is_chosen ? ""
                        : absl::StrCat(bytes < 0 ? "-" : "+",
                                       FormatBytes(std::abs(bytes))),
         each.peak_bytes_per_device > planned.memory_limit ? "does not fit"
                                                           : ""});
  }
  return FormatTable(rows);
}

}  // namespace

std::string AlternativesToText(const PlanReport& planned,
                               const Alternatives& alternatives) {
  const ir::Function& function = planned.function();
  const std::vector<std::string> names = ValueNames(function);
  std::string text = absl::StrCat(
      "On mesh ", planned.step.mesh.ToString(),
      ". Each line prices the whole step with that one change, and with the "
      "ops\nnext to it planned again.\n");
  if (!alternatives.of_value.empty()) {
    absl::StrAppend(&text, "\nLayouts of ",
                    Printable(names[alternatives.value]), ", ",
                    function.TypeOf(alternatives.value).ToString(), "\n",
                    ListText(planned, alternatives.of_value));
  }
  if (!alternatives.of_op.empty()) {
    const ir::Op& op = function.ops[alternatives.op];
    const std::string operands =
        absl::StrJoin(op.inputs, ", ", [&](std::string* out, ir::ValueId id) {
          *out += Printable(names[id]);
        });
    absl::StrAppend(&text, "\nSplits of ", op.type, "(", operands, ") -> ",
                    Printable(names[op.outputs[0]]), "\n",
                    ListText(planned, alternatives.of_op));
  }
  return text;
}

}  // namespace regatta
