#include "auto_parallel/plan_file/stored_ops.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "auto_parallel/factors/infer.h"
#include "auto_parallel/layout/layout_text.h"
#include "framework/base/status_macros.h"
#include "ir/core/control_flow.h"

namespace regatta {
namespace {

using Layouts = std::vector<Layout>;

class DistinctNames {
 public:
  std::string Take(const std::string& wanted) {
    return taken_.insert(wanted).second ? wanted : TakeNumbered(wanted);
  }
  std::string TakeNumbered(const std::string& base) {
    while (true) {
      std::string name = absl::StrCat(base, "#", ++counts_[base]);
      if (taken_.insert(name).second) return name;
    }
  }

 private:
  absl::flat_hash_set<std::string> taken_;
  absl::flat_hash_map<std::string, int> counts_;
};

std::string RegionPrefix(const std::string& op, size_t region) {
  return absl::StrCat(op, "/", region, "/");
}

Layouts LookUp(const Plan& plan, const LayoutIds& ids) {
  Layouts layouts;
  for (LayoutId id : ids) layouts.push_back(plan.layouts[id]);
  return layouts;
}

LayoutIds AddAll(const Layouts& layouts, Plan& plan) {
  LayoutIds ids;
  for (const Layout& layout : layouts) ids.push_back(plan.layouts.Add(layout));
  return ids;
}

LayoutIds HeldIds(const ir::Op& op, const Plan& plan) {
  LayoutIds ids;
  for (ir::ValueId value : op.outputs) ids.push_back(plan.value_layouts[value]);
  return ids;
}

bool SameSplit(const ir::Op& op, size_t index, const Plan& a, const Plan& b) {
  const auto same = [&](const LayoutIds& of_a, const LayoutIds& of_b) {
    return std::ranges::equal(of_a, of_b, [&](LayoutId x, LayoutId y) {
      return a.layouts[x] == b.layouts[y];
    });
  };
  return a.regions.contains(index) == b.regions.contains(index) &&
         same(a.SplitOf(index).operands, b.SplitOf(index).operands) &&
         same(a.SplitOf(index).results, b.SplitOf(index).results) &&
         same(HeldIds(op, a), HeldIds(op, b));
}

// The valid assignment that has exactly these layouts, if one is found.
std::optional<Assignment> FindAssignment(const ops::Signature& signature,
                                         const Layouts& reads,
                                         const Layouts& gives,
                                         const Layout* factors = nullptr) {
  std::vector<const Layout*> operands, results;
  for (const Layout& layout : reads) operands.push_back(&layout);
  for (const Layout& layout : gives) results.push_back(&layout);
  Assignment assignment = {
      factors != nullptr
          ? factors->dims()
          : InferAssignment(signature, {operands, results}).factors};
  const auto matches = [&] {
    bool same = IsValid(signature, assignment);
    for (int i = 0; same && i < std::ssize(reads); ++i) {
      same = OperandLayout(signature, assignment, i) == reads[i];
    }
    for (int i = 0; same && i < std::ssize(gives); ++i) {
      same = ResultLayout(signature, assignment, i) == gives[i];
    }
    return same;
  };
  const auto partial = std::ranges::find_if(reads, &Layout::is_partial);
  if (partial == reads.end()) {
    return matches() ? std::optional(assignment) : std::nullopt;
  }
  assignment.passed_partial = partial->partial();
  while (++assignment.linearity < std::ssize(signature.linear)) {
    if (matches()) return assignment;
  }
  return std::nullopt;
}

class OpWriter {
 public:
  void Add(const ir::Function& function, const Plan& plan, const Plan* base,
           const std::string& prefix) {
    const std::vector<std::string> names = OpNames(function);
    std::map<std::tuple<int, LayoutIds, bool>, size_t> entries;
    for (size_t i = 0; i < function.ops.size(); ++i) {
      const ir::Op& op = function.ops[i];
      const bool has_regions = plan.regions.contains(i);
      if (base == nullptr || !SameSplit(op, i, plan, *base)) {
        const auto [entry, is_new] = entries.try_emplace(
            {plan.op_splits[i], HeldIds(op, plan), has_regions});
        if (is_new) entry->second = Intern(Describe(op, i, plan));
        ops_[entry->second].names.push_back(prefix + names[i]);
      }
      const bool has_base = base != nullptr && base->regions.contains(i);
      for (size_t r = 0; has_regions && r < op.regions.size(); ++r) {
        Add(*op.regions[r], plan.regions.at(i)[r],
            has_base ? &base->regions.at(i)[r] : nullptr,
            RegionPrefix(prefix + names[i], r));
      }
    }
  }

  std::vector<StoredOps> Finish() && { return std::move(ops_); }

 private:
  static StoredOps Describe(const ir::Op& op, size_t index, const Plan& plan) {
    const auto texts = [&](const LayoutIds& ids) {
      std::vector<std::string> list;
      for (LayoutId id : ids) {
        list.push_back(LayoutToString(plan.layouts[id], plan.mesh));
      }
      return list;
    };
    const OpSplit& split = plan.SplitOf(index);
    StoredOps stored{.reads = texts(split.operands),
                     .gives = texts(split.results),
                     .holds = texts(HeldIds(op, plan))};
    if (stored.holds == stored.gives) stored.holds.clear();
    if (ir::IsControlFlow(op)) {
      stored.replicated = !plan.regions.contains(index);
      return stored;
    }
    const Layout factors(split.assignment.factors);
    const std::optional<Assignment> found =
        FindAssignment(plan.SignatureOf(index), LookUp(plan, split.operands),
                       LookUp(plan, split.results));
    if (!found || Layout(found->factors) != factors) {
      stored.factors = LayoutToString(factors, plan.mesh);
    }
    return stored;
  }

  size_t Intern(StoredOps stored) {
    const auto [entry, is_new] = indices_.try_emplace(
        absl::StrCat(absl::StrJoin(stored.reads, " "), ">",
                     absl::StrJoin(stored.gives, " "), ">",
                     absl::StrJoin(stored.holds, " "), ">", stored.factors,
                     stored.replicated ? "!" : ""),
        ops_.size());
    if (is_new) ops_.push_back(std::move(stored));
    return entry->second;
  }

  std::vector<StoredOps> ops_;
  absl::flat_hash_map<std::string, size_t> indices_;
};

absl::StatusOr<Layouts> ParseAll(std::string_view field,
                                 const std::vector<std::string>& texts,
                                 const ir::ValueIds& values,
                                 const ir::Function& function,
                                 const ProcessMesh& mesh) {
  if (texts.size() != values.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "'", field, "' needs ", values.size(), " layouts, not ", texts.size()));
  }
  Layouts layouts(texts.size());
  for (size_t i = 0; i < texts.size(); ++i) {
    REGATTA_ASSIGN_OR_RETURN(
        layouts[i],
        ParseLayout(texts[i], function.TypeOf(values[i]).shape, mesh));
  }
  return layouts;
}

bool SuitsControlFlow(const ir::Op& op, const Layouts& reads,
                      const Layouts& gives, bool replicated) {
  const auto is_allowed = [&](const Layout& layout) {
    return !layout.is_partial() && (!replicated || layout.is_replicated());
  };
  return reads[0].is_replicated() && std::ranges::all_of(reads, is_allowed) &&
         std::ranges::all_of(gives, is_allowed) &&
         (!ir::IsLoop(op) ||
          std::equal(gives.begin(), gives.end(), reads.begin()));
}

// Makes the regions start and end in the layouts of their op.
void ConnectRegions(const ir::Op& op, size_t index, Plan& plan) {
  std::vector<Plan>& regions = plan.regions[index];
  const OpSplit& split = plan.SplitOf(index);
  for (size_t r = 0; r < op.regions.size(); ++r) {
    if (r == regions.size()) regions.emplace_back(*op.regions[r], plan.mesh);
    Plan& region = regions[r];
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      region.value_layouts[op.regions[r]->inputs[i].value] =
          region.layouts.Add(plan.layouts[split.operands[i]]);
    }
    region.output_layouts = AddAll(LookUp(plan, split.results), region);
  }
}

struct ParsedOps {
  int split = 0;
  LayoutIds held;
};

absl::StatusOr<ParsedOps> ParseOps(const StoredOps& stored,
                                   const ir::Function& function, size_t index,
                                   Plan& plan) {
  const ir::Op& op = function.ops[index];
  REGATTA_ASSIGN_OR_RETURN(
      const Layouts reads,
      ParseAll("reads", stored.reads, op.inputs, function, plan.mesh));
  REGATTA_ASSIGN_OR_RETURN(
      const Layouts gives,
      ParseAll("gives", stored.gives, op.outputs, function, plan.mesh));
  REGATTA_ASSIGN_OR_RETURN(
      const Layouts holds,
      ParseAll("holds", stored.holds.empty() ? stored.gives : stored.holds,
               op.outputs, function, plan.mesh));
  const ops::Signature& signature = plan.SignatureOf(index);
  std::optional<Assignment> assignment;
  if (ir::IsControlFlow(op)) {
    if (SuitsControlFlow(op, reads, gives, stored.replicated)) {
      assignment = ReplicatedAssignment(signature);
    }
  } else if (stored.factors.empty()) {
    assignment = FindAssignment(signature, reads, gives);
  } else {
    Shape sizes;
    for (const ops::Factor& factor : signature.factors) {
      sizes.push_back(factor.size);
    }
    REGATTA_ASSIGN_OR_RETURN(const Layout factors,
                             ParseLayout(stored.factors, sizes, plan.mesh));
    assignment = FindAssignment(signature, reads, gives, &factors);
  }
  if (!assignment) {
    return absl::InvalidArgumentError(absl::StrCat(
        "no split of ", op.type, " reads ", absl::StrJoin(stored.reads, " "),
        " and gives ", absl::StrJoin(stored.gives, " ")));
  }
  plan.splits.push_back({plan.SplitOf(index).signature, *std::move(assignment),
                         AddAll(reads, plan), AddAll(gives, plan)});
  return ParsedOps{static_cast<int>(plan.splits.size()) - 1,
                   AddAll(holds, plan)};
}

void SetSplit(const ir::Op& op, size_t index, const ParsedOps& parsed,
              bool replicated, Plan& plan) {
  plan.op_splits[index] = parsed.split;
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    plan.value_layouts[op.outputs[i]] = parsed.held[i];
  }
  if (replicated) {
    plan.regions.erase(index);
  } else if (ir::IsControlFlow(op)) {
    ConnectRegions(op, index, plan);
  }
}

struct OpReader {
  // Removes the ops that it finds from `pending`.
  absl::Status Apply(const ir::Function& function, const std::string& prefix,
                     Plan& plan) {
    const std::vector<std::string> names = OpNames(function);
    std::map<std::pair<const StoredOps*, int>, absl::StatusOr<ParsedOps>> cache;
    for (size_t i = 0; i < function.ops.size(); ++i) {
      const ir::Op& op = function.ops[i];
      const std::string name = prefix + names[i];
      bool is_covered = false;
      if (const auto found = pending.extract(name)) {
        const StoredOps& stored = *found.mapped();
        const auto [entry, is_new] =
            cache.try_emplace({&stored, plan.SplitOf(i).signature});
        absl::StatusOr<ParsedOps>& parsed = entry->second;
        if (is_new) parsed = ParseOps(stored, function, i, plan);
        if (!parsed.ok() && mismatch == Mismatch::kRefuse) {
          return Annotate(parsed.status(), absl::StrCat("op '", name, "'"));
        }
        is_covered = parsed.ok();
        if (is_covered) SetSplit(op, i, *parsed, stored.replicated, plan);
      }
      covers_all &= is_covered;
      for (size_t r = 0; r < op.regions.size(); ++r) {
        const std::string inner = RegionPrefix(name, r);
        if (plan.regions.contains(i)) {
          REGATTA_RETURN_IF_ERROR(
              Apply(*op.regions[r], inner, plan.regions[i][r]));
        } else {
          // The region is not split, so its ops' entries do not apply.
          absl::erase_if(pending, [&](const auto& entry) {
            return entry.first.starts_with(inner);
          });
        }
      }
    }
    return absl::OkStatus();
  }

  Mismatch mismatch;
  absl::flat_hash_map<std::string_view, const StoredOps*> pending;
  bool covers_all = true;
};

}  // namespace

std::vector<std::string> OpNames(const ir::Function& function) {
  const std::vector<int> producers = function.Producers();
  std::vector<std::string> names(function.ops.size());
  DistinctNames distinct;
  for (const ir::Binding& activation : function.activations) {
    const int op = producers[activation.value];
    if (op >= 0 && names[op].empty())
      names[op] = distinct.Take(activation.name);
  }
  for (size_t i = 0; i < names.size(); ++i) {
    const ir::Op& op = function.ops[i];
    if (!names[i].empty()) continue;
    names[i] = distinct.TakeNumbered(op.origin ? op.origin->name : op.type);
  }
  return names;
}

std::vector<ir::Binding> NamedSources(const ir::Function& function) {
  std::vector<ir::Binding> sources;
  DistinctNames distinct;
  for (const auto* bindings : {&function.inputs, &function.parameters}) {
    for (const ir::Binding& binding : *bindings) {
      sources.push_back({distinct.Take(binding.name), binding.value});
    }
  }
  return sources;
}

std::string FingerprintOps(const ir::Function& function) {
  std::string text = absl::StrJoin(OpNames(function), " ");
  for (const ir::Op& op : function.ops) {
    text += op.type;
    for (ir::ValueId value : op.outputs) {
      absl::StrAppend(&text, ShapeToString(function.TypeOf(value).shape), ",");
    }
    for (const auto& region : op.regions) text += FingerprintOps(*region);
  }
  return absl::StrCat(absl::Hex(
      static_cast<uint32_t>(absl::ComputeCrc32c(text)), absl::kZeroPad8));
}

std::vector<StoredOps> DescribeOps(const ir::Function& function,
                                   const Plan& plan, const Plan* base) {
  OpWriter writer;
  writer.Add(function, plan, base, "");
  return std::move(writer).Finish();
}

absl::StatusOr<bool> ApplyOps(const ir::Function& function,
                              absl::Span<const StoredOps> stored,
                              Mismatch mismatch, Plan& plan) {
  if (stored.empty()) return function.ops.empty();
  OpReader reader{mismatch};
  for (const StoredOps& entry : stored) {
    for (const std::string& name : entry.names) reader.pending[name] = &entry;
  }
  REGATTA_RETURN_IF_ERROR(reader.Apply(function, "", plan));
  if (reader.pending.empty() || mismatch == Mismatch::kSkip) {
    return reader.covers_all;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "the model has no op '", std::ranges::min_element(reader.pending)->first,
      "'; without its 'ops', the plan follows from its tensors"));
}

}  // namespace regatta
