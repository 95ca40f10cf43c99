#include "auto_parallel/search/alternatives.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "auto_parallel/search/elimination.h"
#include "auto_parallel/search/evaluator.h"
#include "auto_parallel/search/layout_problem.h"
#include "framework/base/status_macros.h"
#include "framework/base/suggest.h"

namespace regatta {
namespace search {
namespace {

constexpr size_t kMaxNeighbours = 6;
constexpr size_t kMaxJointAxes = 3;
constexpr double kMaxEntries = 200e3;
constexpr size_t kBeamWidth = 16;

// Works on a workload that is not folded, so nodes are the ops themselves.
class Explainer {
 public:
  Explainer(const Workload& workload, const Plan& plan, const CostTerms& terms,
            const Pipelining& pipelining, size_t limit)
      : workload_(workload),
        plan_(plan),
        pipelining_(pipelining),
        limit_(std::max<size_t>(limit, 1)),
        candidates_(workload, plan, budget_),
        terms_(candidates_, terms, budget_),
        chosen_(candidates_.FoldedBase()) {}

  Alternatives Run(ir::ValueId value) {
    const Folding& folding = workload_.folding;
    Alternatives found{.value = value};
    const auto group = std::ranges::find(folding.value_groups, value,
                                         &Folding::ValueGroup::value);
    std::vector<int> neighbours;
    if (group->producer >= 0) neighbours.push_back(group->producer);
    for (const Folding::Reader& reader : group->readers) {
      if (neighbours.size() < kMaxNeighbours) neighbours.push_back(reader.node);
    }

    Domains domains = DomainsAround(neighbours);
    domains.AddLayouts(group->node,
                       candidates_.axes().size() > kMaxJointAxes
                           ? std::vector<LayoutId>()
                           : candidates_.EveryLayout(value, {}, false));
    for (const FoldedPlan& folded :
         Best(domains, static_cast<int>(domains.splits.size()) + group->node)) {
      found.of_value.push_back(Priced(folded));
      found.of_value.back().results = {
          candidates_.LayoutOf(folded.held[group->node])};
    }
    if (!neighbours.empty()) {
      found.op = neighbours[0];
      for (const FoldedPlan& folded :
           Best(DomainsAround({found.op}), found.op)) {
        const OpSplit& split = candidates_.Split(folded.splits[found.op]);
        Alternative& alternative = found.of_op.emplace_back(Priced(folded));
        alternative.operands = LayoutsOf(split.operands);
        alternative.results = LayoutsOf(split.results);
      }
    }
    for (auto* list : {&found.of_value, &found.of_op}) {
      std::ranges::stable_sort(*list, {}, &Alternative::step_seconds);
    }
    return found;
  }

 private:
  std::vector<Layout> LayoutsOf(const LayoutIds& ids) const {
    std::vector<Layout> layouts;
    for (const LayoutId id : ids) layouts.push_back(candidates_.LayoutOf(id));
    return layouts;
  }

  // Frees these ops, and the values that they read or give.
  Domains DomainsAround(const std::vector<int>& ops) {
    Domains domains(chosen_);
    for (const int op : ops) {
      if (candidates_.IsFixedOp(op)) continue;
      if (candidates_.axes().size() <= kMaxJointAxes) {
        domains.AddSplits(op, candidates_.EverySplit(op, false));
      }
      for (const AxisPart& axis : candidates_.axes()) {
        domains.AddSplits(op, candidates_.Moves(op, chosen_.splits[op], axis));
      }
    }
    const auto is_free = [&](int op) {
      return std::ranges::count(ops, op) > 0;
    };
    domains.AddNeighbourLayouts(
        candidates_, [&](const Folding::ValueGroup& group) {
          return is_free(group.producer) ||
                 std::ranges::any_of(group.readers, is_free,
                                     &Folding::Reader::node);
        });
    return domains;
  }

  // The plan as it is, and the best with each of the variable's best options.
  std::vector<FoldedPlan> Best(const Domains& domains, int variable) {
    const Pipeline pipeline{pipelining_.stages, pipelining_.interleave,
                            pipelining_.microbatches};
    const Coefficients coefficients{terms_.terms().network().cluster().gamma,
                                    pipeline.Periods()};
    ChoiceProblem problem =
        Tabulate(terms_, domains, {coefficients, false, 0}, budget_).problem;
    std::erase_if(problem.tables,
                  [](const Table& table) { return table.scores.size() == 1; });
    std::vector<std::pair<double, Choices>> found;
    for (int option = 1; option < problem.sizes[variable]; ++option) {
      Elimination elimination(WithOption(problem, variable, option), 0);
      Choices choices = elimination.Approximate(kMaxEntries, kBeamWidth);
      choices[variable] = option;
      found.emplace_back(problem.ScoreOf(choices).seconds, std::move(choices));
    }
    std::ranges::sort(found);
    found.resize(std::min(found.size(), limit_ - 1));
    std::vector<FoldedPlan> best = {chosen_};
    for (const auto& [seconds, choices] : found)
      best.push_back(domains.Pick(choices));
    return best;
  }

  static ChoiceProblem WithOption(const ChoiceProblem& problem, int variable,
                                  int option) {
    ChoiceProblem fixed{problem.sizes};
    fixed.sizes[variable] = 1;
    for (const Table& table : problem.tables) {
      size_t stride = 1;
      size_t size = 1;
      for (const int other : table.variables) {
        if (size > 1) stride *= problem.sizes[other];
        if (other == variable) size = problem.sizes[variable];
      }
      Table& slice = fixed.tables.emplace_back(table.variables);
      for (size_t entry = 0; entry < table.scores.size(); ++entry) {
        if (size == 1 || std::cmp_equal(entry / stride % size, option)) {
          slice.scores.push_back(table.scores[entry]);
        }
      }
    }
    return fixed;
  }

  Alternative Priced(const FoldedPlan& folded) const {
    const bool is_chosen = folded == chosen_;
    const PlanPrice price = PricePlan(
        terms_.terms(),
        is_chosen ? plan_ : candidates_.Expand(MixedPlan(folded)), pipelining_);
    return {.step_seconds = price.step_seconds,
            .peak_bytes_per_device = price.peak_bytes_per_device,
            .is_chosen = is_chosen};
  }

  const Workload& workload_;
  const Plan& plan_;
  const Pipelining& pipelining_;
  const size_t limit_;
  Budget budget_{kInfinity};
  Candidates candidates_;
  TermTable terms_;
  const FoldedPlan chosen_;
};

absl::StatusOr<ir::ValueId> FindNamed(const ir::Function& function,
                                      std::string_view name) {
  std::vector<std::string_view> names;
  for (const auto* bindings : {&function.inputs, &function.parameters,
                               &function.outputs, &function.activations}) {
    for (const ir::Binding& binding : *bindings) {
      if (binding.name == name) return binding.value;
      names.emplace_back(binding.name);
    }
  }
  // The last of the ops that a Paddle op became gives its result.
  for (size_t index = function.ops.size(); index-- > 0;) {
    const ir::Op& op = function.ops[index];
    if (op.origin != nullptr && op.origin->name == name &&
        !op.outputs.empty()) {
      return op.outputs[0];
    }
  }
  return absl::NotFoundError(
      absl::StrCat("no tensor or op of the model is named '", name, "'",
                   DidYouMean(name, names)));
}

}  // namespace
}  // namespace search

absl::StatusOr<Alternatives> FindAlternatives(const StepPlan& plan,
                                              const Cluster& cluster,
                                              const CostOptions& options,
                                              std::string_view name,
                                              size_t limit) {
  const ir::Function& function = plan.module().function;
  REGATTA_ASSIGN_OR_RETURN(const ir::ValueId value,
                           search::FindNamed(function, name));
  REGATTA_ASSIGN_OR_RETURN(const CostTerms terms,
                           TermsOf(plan, cluster, options));
  const search::FunctionInfo info(function, {}, {});
  const search::Workload workload(info, terms.graph(), cluster, /*fold=*/false);
  if (workload.folding.value_nodes[value] < 0) {
    return absl::NotFoundError(absl::StrCat("'", name, "' is not computed"));
  }
  return search::Explainer(workload, plan.forward, terms, PipeliningOf(plan),
                           limit)
      .Run(value);
}

}  // namespace regatta
