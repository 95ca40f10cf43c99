#include "ir/passes/print.h"

#include <string_view>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace regatta::ir {
namespace {

std::string Quoted(std::string_view name) {
  return absl::StrCat("\"", absl::Utf8SafeCEscape(name), "\"");
}

std::string Declaration(const Function& function, ValueId value) {
  return absl::StrCat("%", value, ": ", function.TypeOf(value).ToString());
}

std::string OriginToText(const Origin& origin) {
  return absl::StrCat(absl::Utf8SafeCEscape(origin.op_type), " ",
                      Quoted(origin.name));
}

std::string OpToText(const Function& function, const Op& op) {
  std::vector<std::string> results;
  for (ValueId id : op.outputs) results.push_back(Declaration(function, id));
  std::vector<std::string> operands;
  for (ValueId id : op.inputs) operands.push_back(absl::StrCat("%", id));
  const std::string attrs = op.attrs.ToString();
  return absl::StrCat(
      absl::StrJoin(results, ", "), " = ", absl::Utf8SafeCEscape(op.type), "(",
      absl::StrJoin(operands, ", "),
      attrs.empty() || operands.empty() ? "" : "; ", attrs, ")",
      op.origin == nullptr ? ""
                           : absl::StrCat("  // ", OriginToText(*op.origin)));
}

void AppendText(const Function& function, const std::string& indent,
                std::string& text) {
  for (const auto& [name, value] : function.inputs) {
    absl::StrAppend(&text, indent, "input ", Quoted(name), " ",
                    Declaration(function, value), "\n");
  }
  for (const auto& [name, value] : function.parameters) {
    absl::StrAppend(&text, indent, "parameter ", Quoted(name), " ",
                    Declaration(function, value), "\n");
  }
  for (const Op& op : function.ops) {
    absl::StrAppend(&text, indent, OpToText(function, op), "\n");
    for (const auto& region : op.regions) {
      absl::StrAppend(&text, indent, "{\n");
      AppendText(*region, indent + "  ", text);
      absl::StrAppend(&text, indent, "}\n");
    }
  }
  for (const auto& [name, value] : function.activations) {
    absl::StrAppend(&text, indent, "activation ", Quoted(name), " %", value,
                    "\n");
  }
  for (const auto& [name, value] : function.outputs) {
    absl::StrAppend(&text, indent, "output ", Quoted(name), " %", value, "\n");
  }
}

// A DOT string that shows `text` as it is. Graphviz gives meaning to
// backslashes and to entities, even between quotes.
std::string DotString(std::string_view text) {
  return absl::StrCat(
      "\"",
      absl::StrReplaceAll(
          text,
          {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}, {"\n", "\\n"}}),
      "\"");
}

class DotWriter {
 public:
  explicit DotWriter(const Function& function)
      : function_(function), sources_(function.values.size()) {}

  std::string Write() {
    for (const auto& [name, value] : function_.inputs) {
      AddNode("ellipse", Quoted(name), {}, {value});
    }
    for (const auto& [name, value] : function_.parameters) {
      AddNode("cylinder", Quoted(name), {}, {value});
    }
    for (const Op& op : function_.ops) {
      std::string label = absl::Utf8SafeCEscape(op.type);
      if (!op.attrs.entries().empty()) {
        absl::StrAppend(&label, "\n", op.attrs.ToString());
      }
      if (op.origin) absl::StrAppend(&label, "\n", OriginToText(*op.origin));
      AddNode("box", label, op.inputs, op.outputs);
    }
    for (const auto& [name, value] : function_.outputs) {
      AddNode("ellipse", Quoted(name), {value}, {});
    }
    return absl::StrCat("digraph {\n", body_, "}\n");
  }

 private:
  void AddNode(std::string_view shape, std::string_view label,
               absl::Span<const ValueId> reads,
               absl::Span<const ValueId> defines) {
    const int node = node_count_++;
    absl::StrAppend(&body_, "  n", node, " [shape=", shape,
                    ", label=", DotString(label), "];\n");
    for (ValueId value : reads) {
      absl::StrAppend(&body_, "  n", sources_[value], " -> n", node,
                      " [label=", DotString(function_.TypeOf(value).ToString()),
                      "];\n");
    }
    for (ValueId value : defines) sources_[value] = node;
  }

  const Function& function_;
  std::vector<int> sources_;  // The node that defines each value.
  int node_count_ = 0;
  std::string body_;
};

}  // namespace

std::string ToText(const Function& function) {
  std::string text;
  AppendText(function, "", text);
  return text;
}

std::string ToDot(const Function& function) {
  return DotWriter(function).Write();
}

}  // namespace regatta::ir
