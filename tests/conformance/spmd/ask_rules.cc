// Answers many questions to the SPMD rules in one process.
//
// Each line of standard input is a rule's name, a mesh, inputs, outputs and
// attributes, separated by tabs and written as for `regatta rule`. Each line of
// standard output is the inputs and the outputs in the same form, or "error"
// and a message.

#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "auto_parallel/spmd_rules/rule_query.h"
#include "framework/base/status_macros.h"

namespace regatta {
namespace {

void AppendTensor(std::string* text, const DistMetaTensor& tensor) {
  absl::StrAppend(text, absl::StrJoin(tensor.shape(), "x"),
                  LayoutTextOf(tensor));
}

absl::StatusOr<std::string> Answer(const std::string& line) {
  const std::vector<std::string> fields = absl::StrSplit(line, '\t');
  if (fields.size() != 5) return absl::InvalidArgumentError("not five fields");
  REGATTA_ASSIGN_OR_RETURN(const auto mesh, ProcessMesh::Parse(fields[1]));
  REGATTA_ASSIGN_OR_RETURN(const auto inputs, ParseTensors(fields[2], mesh));
  REGATTA_ASSIGN_OR_RETURN(const ir::Attrs attrs, ParseAttrs(fields[4]));
  REGATTA_ASSIGN_OR_RETURN(const RuleAnswer answer,
                           AskRule(fields[0], mesh, inputs, fields[3], attrs));
  return absl::StrCat(absl::StrJoin(answer.inputs, ";", AppendTensor), "\t",
                      absl::StrJoin(answer.outputs, ";", AppendTensor));
}

}  // namespace
}  // namespace regatta

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    const absl::StatusOr<std::string> answer = regatta::Answer(line);
    if (!answer.ok()) std::cout << "error\t" << answer.status().message();
    std::cout << answer.value_or("") << '\n';
  }
}
