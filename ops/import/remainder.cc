#include "ops/import/remainder.h"

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "ir/core/function.h"
#include "ir/node.h"
#include "ops/import/value.h"
#include "ops/import/walker.h"

namespace regatta::ops {

using lowering::Value;
using lowering::Values;
using lowering::Walker;

// Gives each value one source, however many vars hold it.
class Remainder::Collector {
 public:
  Collector(ir::Function& function, std::vector<Source>& sources)
      : function_(function), sources_(sources) {
    for (const auto& [name, value] : function.parameters) {
      parameters_[value] = name;
    }
  }

  Indices Add(const Values& values, bool are_answers = false) {
    Indices indices;
    for (const Value value : values) {
      const auto [entry, is_new] =
          indices_.try_emplace(value.id(), static_cast<int>(sources_.size()));
      if (is_new) sources_.push_back(SourceOf(value, are_answers));
      indices.push_back(entry->second);
    }
    return indices;
  }

 private:
  Source SourceOf(Value value, bool is_answer) {
    Source source{is_answer ? Source::Kind::kAnswer : Source::Kind::kInput, "",
                  value.type()};
    const auto parameter = parameters_.find(value.id());
    if (const Tensor* constant = value.builder().ConstantValue(value.id())) {
      source.kind = Source::Kind::kConstant;
      source.constant = *constant;
    } else if (parameter != parameters_.end() && !is_answer) {
      source.kind = Source::Kind::kParameter;
      source.name = parameter->second;
    } else {
      function_.outputs.push_back({"", value.id()});
    }
    return source;
  }

  ir::Function& function_;
  std::vector<Source>& sources_;
  absl::flat_hash_map<ir::ValueId, std::string> parameters_;
  absl::flat_hash_map<ir::ValueId, int> indices_;
};

Remainder::Remainder(std::shared_ptr<const ir::Graph> program,
                     std::vector<ir::Node*> ops,
                     absl::Span<const std::string> wanted, Walker& walker)
    : program_(std::move(program)), ops_(std::move(ops)) {
  Collector collector(walker.function(), sources_);
  collector.Add(walker.journal().questions(), /*are_answers=*/true);
  for (const Source& source : sources_) answer_types_.push_back(source.type);

  absl::flat_hash_set<std::string_view> seen;
  const auto add_var = [&](const std::string& var) {
    const Values* values = walker.Find(var);
    if (values == nullptr || !seen.insert(var).second) return;
    vars_.emplace_back(var, collector.Add(*values));
  };
  for (const ir::Node* op : ops_) {
    for (const ir::Node* var : op->inputs()) add_var(var->name());
  }
  for (const std::string& var : wanted) add_var(var);
  for (const auto& [key, values] : walker.journal().entries()) {
    entries_.emplace_back(key, collector.Add(values));
  }
}

void Remainder::Resume(absl::Span<const Tensor> answers, Walker& walker) const {
  // Paddle declares sizes that depend on the data by their bounds, or wrongly.
  walker.DistrustDeclarations();
  ir::Function& function = walker.function();
  Values values;
  for (const auto& [kind, name, type, constant] : sources_) {
    if (kind == Source::Kind::kAnswer || kind == Source::Kind::kConstant) {
      values.push_back(lowering::Constant(walker.builder(),
                                          kind == Source::Kind::kAnswer
                                              ? answers[values.size()].Clone()
                                              : constant));
      continue;
    }
    values.emplace_back(walker.builder(), function.AddValue(type));
    (kind == Source::Kind::kInput ? function.inputs : function.parameters)
        .push_back({name, values.back().id()});
  }
  const auto pick = [&](const Indices& indices) {
    Values picked;
    for (const int index : indices) picked.push_back(values[index]);
    return picked;
  };
  for (const auto& [var, indices] : vars_) walker.Bind(var, pick(indices));
  for (const auto& [key, indices] : entries_) {
    walker.journal().entries().emplace(key, pick(indices));
  }
}

}  // namespace regatta::ops
