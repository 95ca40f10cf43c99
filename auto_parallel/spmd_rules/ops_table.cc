// Prints docs/ops.md.

#include <iostream>
#include <set>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "auto_parallel/spmd_rules/spmd_rule.h"
#include "ops/defs/registry.h"
#include "ops/import/import.h"

namespace regatta {
namespace {

constexpr std::string_view kIntroduction = R"(# Table of ops

Generated from the registries by

```sh
tools/bazel run //auto_parallel/spmd_rules:ops_table > docs/ops.md
```

An op with a rule has it forward and in reverse, and `regatta rule NAME`
[shows it](spmd-rules.md). *Gradient* says that `NAME_grad` has one too.
)";

constexpr std::string_view kPaddleHeading = R"(
## Paddle's names

*Runs* says that a model may hold the op.

| Name | Forward | Reverse | Gradient | Runs |
| --- | --- | --- | --- | --- |
)";

constexpr std::string_view kLoweredHeading = R"(
## Other Paddle ops that run

These have no rule of their own. Like all ops in a model, they are split by the
rules of the core ops that they are [lowered to](paddle-ops.md).

)";

constexpr std::string_view kCoreHeading = R"(
## Core ops

All of these run. Their rules are `core.NAME`, or just `NAME` where Paddle has
no rule of that name.

| Name | Forward | Reverse | Gradient | Meaning |
| --- | --- | --- | --- | --- |
)";

std::string_view Cell(bool yes) { return yes ? "yes" : "no"; }

std::string Row(std::string_view name, const std::string& rule,
                std::string_view last) {
  const std::string_view has_rule = Cell(SpmdRule::Find(rule).ok());
  return absl::StrCat("| `", name, "` | ", has_rule, " | ", has_rule, " | ",
                      Cell(SpmdRule::Find(rule + "_grad").ok()), " | ", last,
                      " |\n");
}

// One line for each initial.
std::string LoweredWithoutRules() {
  std::set<std::string> names;
  for (const std::string& type : ops::LoweredOpTypes()) {
    if (type.starts_with("regatta.")) continue;  // No Paddle program has it.
    names.emplace(absl::StripPrefix(type, "pd_op."));
  }
  for (const std::string& name : SpmdRule::PaddleNames()) names.erase(name);
  std::string text;
  char initial = 0;
  for (const std::string& name : names) {
    const std::string_view before = name[0] == initial ? ", " : "\n- ";
    absl::StrAppend(&text, text.empty() ? "- " : before, "`", name, "`");
    initial = name[0];
  }
  return text + "\n";
}

std::string Table() {
  std::string text = absl::StrCat(kIntroduction, kPaddleHeading);
  for (const std::string& name : SpmdRule::PaddleNames()) {
    const bool runs =
        ops::IsSupportedOp(name) || ops::IsSupportedOp("pd_op." + name);
    text += Row(name, name, Cell(runs));
  }
  absl::StrAppend(&text, kLoweredHeading, LoweredWithoutRules(), kCoreHeading);
  for (const ops::OpDef* def : ops::AllOps()) {
    text += Row(def->type, "core." + def->type,
                absl::StrReplaceAll(def->summary, {{"|", "\\|"}}));
  }
  return text;
}

}  // namespace
}  // namespace regatta

int main() { std::cout << regatta::Table(); }
