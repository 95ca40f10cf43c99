#include "auto_parallel/search/term_table.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "auto_parallel/cost/price.h"

namespace regatta::search {

TermTable::TermTable(Candidates& candidates, CostTerms terms, Budget& budget)
    : candidates_(candidates), terms_(std::move(terms)), budget_(budget) {}

const TermTable::SplitTerms& TermTable::OfSplit(int op_node, int split_id) {
  const size_t op = candidates_.workload().folding.first_ops[op_node];
  const auto [entry, is_new] =
      splits_.try_emplace({terms_.graph().OpClass(op), split_id});
  SplitTerms& found = entry->second;
  if (!is_new) return found;
  const OpSplit& split = candidates_.Split(split_id);
  budget_.Spend(1 + static_cast<double>(split.operands.size()));
  found.cost = terms_.Op(op, split.assignment);
  for (int i = 0; i < std::ssize(split.operands); ++i) {
    Use& use = found.uses.emplace_back(split.operands[i], kNoLayout,
                                       terms_.ReadsInBackward(op, i));
    if (terms_.GivesGradient(op, i)) {
      use.gradient = candidates_.AddLayout(
          *terms_.UseOf(op, split.assignment, i).gradient);
    }
  }
  return found;
}

const Cost& TermTable::OfValue(Kind kind, ir::ValueId value, LayoutId held_id,
                               LayoutId other_id) {
  const int term =
      4 * terms_.graph().ValueClass(value) + static_cast<int>(kind);
  const auto [entry, is_new] =
      value_terms_.try_emplace({term, held_id, other_id}, value_costs_.size());
  if (!is_new) return value_costs_[entry->second];
  budget_.Spend(1);
  const Layout& held = candidates_.LayoutOf(held_id);
  const Layout& other = candidates_.LayoutOf(other_id);
  switch (kind) {
    case Kind::kHold:
      return value_costs_.emplace_back(terms_.Hold(value, other, held));
    case Kind::kReturn:
      return value_costs_.emplace_back(terms_.Return(value, held, other));
    default:
      return value_costs_.emplace_back(
          terms_.Fetch(value, held, other, kind == Kind::kFetchTwice));
  }
}

const Cost& TermTable::Hold(ir::ValueId value, LayoutId produced,
                            LayoutId held) {
  return OfValue(Kind::kHold, value, held, produced);
}

const Cost& TermTable::Fetch(ir::ValueId value, LayoutId held, const Use& use) {
  return OfValue(use.in_backward ? Kind::kFetchTwice : Kind::kFetch, value,
                 held, use.layout);
}

const Cost& TermTable::Return(ir::ValueId value, LayoutId held,
                              const Use& use) {
  static constexpr Cost kNothing;
  if (use.gradient == kNoLayout) return kNothing;
  return OfValue(Kind::kReturn, value, held, use.gradient);
}

TermTable::GroupCost TermTable::OfGroup(const Folding::ValueGroup& group,
                                        const FoldedPlan& folded) {
  if (!group.is_paid()) return {};
  const LayoutId held = folded.held[group.node];
  Cost hold =
      Hold(group.value,
           group.producer < 0 ? held
                              : candidates_.Split(folded.splits[group.producer])
                                    .results[group.result],
           held);
  // Like a weight, it takes the same room on whichever stage holds it.
  hold.weight_bytes += OtherMicrobatchBytes(
      terms_.graph(), group.value, candidates_.LayoutOf(held),
      candidates_.workload().microbatches);
  Cost cost{.saved_bytes = std::exchange(hold.saved_bytes, 0)};
  absl::InlinedVector<Use, 4> fetches;
  LayoutIds gradients;
  for (const Folding::Reader& reader : group.readers) {
    const Use& use = UseOf(reader, folded.splits[reader.node]);
    const auto shared = std::ranges::find(fetches, use.layout, &Use::layout);
    if (shared == fetches.end()) {
      fetches.push_back(use);
    } else {
      shared->in_backward |= use.in_backward;
    }
    if (std::ranges::count(gradients, use.gradient) == 0) {
      gradients.push_back(use.gradient);
      cost += Return(group.value, held, use);
    }
  }
  for (const Use& use : fetches) cost += Fetch(group.value, held, use);
  return {hold, cost};
}

LayerCosts TermTable::OfLayers(const FoldedPlan& folded) {
  const Folding& folding = candidates_.workload().folding;
  budget_.Spend(0.2 * static_cast<double>(folding.value_groups.size()));
  std::vector<GroupCost> value_groups;
  value_groups.reserve(folding.value_groups.size());
  for (const Folding::ValueGroup& group : folding.value_groups) {
    value_groups.push_back(OfGroup(group, folded));
  }
  LayerCosts costs{std::vector<Cost>(folding.layers.size()),
                   std::vector<Cost>(folding.layers.size())};
  // The next layer pays for reading an exit.
  std::vector<Cost> passed(folding.layers.size());
  for (int i = 0; i < std::ssize(folding.layers); ++i) {
    const Folding::Layer& layer = folding.layers[i];
    if (layer.twin != i) {
      passed[i] = passed[layer.twin];
      costs.own[i] = costs.own[layer.twin];
      costs.send[i] = costs.send[layer.twin];
      continue;
    }
    for (size_t op = layer.begin; op < layer.end; ++op) {
      const int node = folding.op_nodes[op];
      costs.own[i] += Op(node, folded.splits[node]);
    }
    for (const int group : layer.value_groups) {
      const bool is_exit =
          layer.exit != ir::kNoValue &&
          folding.value_groups[group].node == folding.value_nodes[layer.exit];
      costs.own[i] += value_groups[group].hold;
      (is_exit ? passed : costs.own)[i] += value_groups[group].reads;
    }
    if (layer.exit != ir::kNoValue) {
      costs.send[i] = terms_.Send(
          layer.exit,
          candidates_.LayoutOf(folded.held[folding.value_nodes[layer.exit]]));
    }
  }
  for (size_t i = 1; i < passed.size(); ++i) costs.own[i] += passed[i - 1];
  return costs;
}

}  // namespace regatta::search
