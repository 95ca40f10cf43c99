#include "auto_parallel/search/elimination.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <numeric>
#include <tuple>

namespace regatta::search {
namespace {

int64_t WeightOf(double entries) {
  return std::llround(1024 * std::log2(entries));
}

}  // namespace

Elimination::Elimination(const ChoiceProblem& problem, double multiplier)
    : variables_(problem.sizes.size()) {
  for (int i = 0; i < std::ssize(variables_); ++i) {
    variables_[i].size = problem.sizes[i];
    variables_[i].weight = WeightOf(problem.sizes[i]);
    if (problem.sizes[i] > 1) open_.emplace(variables_[i].weight, i);
  }
  for (const Table& table : problem.tables) {
    Term term;
    size_t stride = table.scores.size();
    for (const int variable : table.variables) {
      stride /= problem.sizes[variable];
      if (problem.sizes[variable] > 1)
        term.indices.push_back({variable, stride});
    }
    term.values.reserve(table.scores.size());
    for (const Score& score : table.scores) {
      term.values.push_back(score.At(multiplier));
    }
    first_options_sum_ += term.values[0];
    AddTerm(std::move(term));
  }
}

void Elimination::AddTerm(Term term) {
  if (term.indices.empty()) constant_ += term.values[0];
  for (const Index& index : term.indices) {
    Variable& variable = variables_[index.variable];
    variable.terms.push_back(static_cast<int>(terms_.size()));
    int64_t change = 0;
    for (const Index& other : term.indices) {
      if (other.variable != index.variable &&
          variable.neighbours.insert(other.variable).second) {
        change += WeightOf(variables_[other.variable].size);
      }
    }
    Reweigh(index.variable, change);
  }
  terms_.push_back(std::move(term));
}

void Elimination::Reweigh(int variable, int64_t change) {
  if (change == 0) return;
  auto node = open_.extract({variables_[variable].weight, variable});
  node.value().first = variables_[variable].weight += change;
  open_.insert(std::move(node));
}

// Takes the variable out of the graph.
void Elimination::Detach(int variable) {
  Variable& detached = variables_[variable];
  open_.erase({detached.weight, variable});
  std::erase_if(detached.terms,
                [&](int term) { return !terms_[term].is_live; });
  for (const int neighbour : detached.neighbours) {
    variables_[neighbour].neighbours.erase(variable);
    Reweigh(neighbour, -WeightOf(detached.size));
  }
}

// Each term, the largest first, joins the first group that has room for it.
std::vector<Elimination::Group> Elimination::GroupTerms(
    int variable, double max_entries) const {
  std::vector<int> terms = variables_[variable].terms;
  std::ranges::stable_sort(terms, std::greater(), [&](int term) {
    return terms_[term].values.size();
  });
  std::vector<Group> groups;
  for (const int term : terms) {
    for (size_t index = 0;; ++index) {
      if (index == groups.size()) groups.emplace_back();
      Group& group = groups[index];
      std::vector<int> joined = group.neighbours;
      for (const Index& other : terms_[term].indices) {
        const auto place = std::ranges::lower_bound(joined, other.variable);
        if (other.variable != variable &&
            (place == joined.end() || *place != other.variable)) {
          joined.insert(place, other.variable);
        }
      }
      double entries = variables_[variable].size;
      for (const int other : joined) entries *= variables_[other].size;
      if (entries > max_entries && !group.terms.empty() &&
          joined.size() > group.neighbours.size()) {
        continue;
      }
      group.terms.push_back(term);
      group.neighbours = std::move(joined);
      break;
    }
  }
  return groups;
}

void Elimination::Eliminate(int variable, double max_entries) {
  Detach(variable);
  order_.push_back(variable);
  for (const Group& group : GroupTerms(variable, max_entries)) {
    Term least = Minimise(variable, group);
    variables_[variable].replacements.push_back(
        static_cast<int>(terms_.size()));
    AddTerm(std::move(least));
  }
}

Elimination::Term Elimination::Minimise(int variable, const Group& group) {
  const auto& [bucket, neighbours] = group;
  const size_t count = bucket.size();
  const size_t rank = neighbours.size();

  // Each term's stride along each neighbour, and last along the variable.
  std::vector<size_t> strides((rank + 1) * count);
  std::vector<const double*> cursors;
  for (size_t i = 0; i < count; ++i) {
    Term& term = terms_[bucket[i]];
    term.is_live = false;
    cursors.push_back(term.values.data());
    for (const Index& index : term.indices) {
      const size_t dim =
          std::ranges::find(neighbours, index.variable) - neighbours.begin();
      strides[dim * count + i] = index.stride;
    }
  }

  Term least;
  size_t entries = 1;
  for (size_t dim = rank; dim-- > 0;) {
    least.indices.push_back({neighbours[dim], entries});
    entries *= variables_[neighbours[dim]].size;
  }
  least.values.resize(entries);
  std::vector<int> digits(rank);
  std::vector<double> sums(variables_[variable].size);
  for (double& value : least.values) {
    std::ranges::fill(sums, 0);
    for (size_t i = 0; i < count; ++i) {
      const size_t stride = strides[rank * count + i];
      for (size_t option = 0; option < sums.size(); ++option) {
        sums[option] += cursors[i][option * stride];
      }
    }
    value = std::ranges::min(sums);
    for (size_t dim = rank; dim-- > 0;) {
      const size_t* step = &strides[dim * count];
      if (++digits[dim] < variables_[neighbours[dim]].size) {
        for (size_t i = 0; i < count; ++i) cursors[i] += step[i];
        break;
      }
      for (size_t i = 0; i < count; ++i) {
        cursors[i] -= step[i] * (digits[dim] - 1);
      }
      digits[dim] = 0;
    }
  }
  entries_summed_ += static_cast<int64_t>(entries * sums.size());
  return least;
}

bool Elimination::Run(double max_entries, size_t max_neighbours) {
  const int64_t max_weight = WeightOf(max_entries);
  while (true) {
    auto next = open_.begin();
    while (next != open_.end() && next->first <= max_weight &&
           variables_[next->second].neighbours.size() > max_neighbours) {
      ++next;
    }
    if (next == open_.end() || next->first > max_weight) return open_.empty();
    Eliminate(next->second, std::numeric_limits<double>::infinity());
  }
}

Choices Elimination::Approximate(double max_entries, size_t width) {
  Run(max_entries);
  const size_t exact = order_.size();
  while (!open_.empty()) Eliminate(open_.begin()->second, max_entries);
  std::vector<Guess> beam = {{constant_, Choices(variables_.size())}};
  for (size_t i = order_.size(); i-- > exact;) {
    beam = Extend(beam, order_[i], width);
  }
  Choices choices(variables_.size());
  if (!beam.empty()) choices = std::move(beam[0].choices);
  ChooseBest(exact, choices);
  return choices;
}

// The best ways to choose for one more variable, of those that may still beat
// the first options.
std::vector<Elimination::Guess> Elimination::Extend(
    const std::vector<Guess>& beam, int variable, size_t width) {
  std::vector<std::tuple<double, size_t, int>> ways;
  for (size_t index = 0; index < beam.size(); ++index) {
    const auto& [sum, choices] = beam[index];
    double rest = sum;
    for (const int term : variables_[variable].replacements) {
      rest -= ValueOf(terms_[term], choices);
    }
    const std::vector<double> sums = SumsFor(variable, choices);
    for (int option = 0; option < std::ssize(sums); ++option) {
      if (rest + sums[option] < first_options_sum_) {
        ways.emplace_back(rest + sums[option], index, option);
      }
    }
  }
  constexpr int64_t kEntriesForEachGuess = 100;
  entries_summed_ += kEntriesForEachGuess * std::ssize(beam);
  const auto end =
      ways.begin() +
      std::min<ptrdiff_t>(std::ssize(ways), static_cast<ptrdiff_t>(width));
  std::ranges::partial_sort(ways, end);
  ways.erase(end, ways.end());
  std::vector<Guess> next;
  for (const auto& [sum, index, option] : ways) {
    next.emplace_back(sum, beam[index].choices).choices[variable] = option;
  }
  return next;
}

ChoiceProblem Elimination::Remainder() const {
  ChoiceProblem rest{.sizes = std::vector<int>(variables_.size(), 1)};
  for (const auto& [weight, variable] : open_) {
    rest.sizes[variable] = variables_[variable].size;
  }
  for (const Term& term : terms_) {
    if (!term.is_live || term.indices.empty()) continue;
    Table& table = rest.tables.emplace_back();
    std::vector<size_t> offsets = {0};
    for (const Index& index : term.indices) {
      table.variables.push_back(index.variable);
      for (const size_t offset : std::exchange(offsets, {})) {
        for (int option = 0; option < rest.sizes[index.variable]; ++option) {
          offsets.push_back(offset + option * index.stride);
        }
      }
    }
    for (const size_t offset : offsets) {
      table.scores.push_back({.seconds = term.values[offset]});
    }
  }
  return rest;
}

double Elimination::ValueOf(const Term& term, const Choices& choices) {
  size_t offset = 0;
  for (const Index& index : term.indices) {
    offset += choices[index.variable] * index.stride;
  }
  return term.values[offset];
}

// The sum of the terms that the variable replaced, for each of its options.
std::vector<double> Elimination::SumsFor(int variable,
                                         const Choices& choices) const {
  std::vector<double> sums(variables_[variable].size);
  for (const int term : variables_[variable].terms) {
    size_t offset = 0;
    size_t stride = 0;
    for (const Index& index : terms_[term].indices) {
      if (index.variable == variable) {
        stride = index.stride;
      } else {
        offset += choices[index.variable] * index.stride;
      }
    }
    for (size_t option = 0; option < sums.size(); ++option) {
      sums[option] += terms_[term].values[offset + option * stride];
    }
  }
  return sums;
}

// For so many of the variables that were eliminated first.
void Elimination::ChooseBest(size_t eliminated, Choices& choices) const {
  for (size_t i = eliminated; i-- > 0;) {
    const std::vector<double> sums = SumsFor(order_[i], choices);
    choices[order_[i]] =
        static_cast<int>(std::ranges::min_element(sums) - sums.begin());
  }
}

Choices Elimination::Complete(Choices choices) const {
  choices.resize(variables_.size());
  ChooseBest(order_.size(), choices);
  return choices;
}

bool Elimination::ForEachUnder(
    const double& cutoff, absl::FunctionRef<bool(const Choices&)> visit) const {
  Choices choices(variables_.size());
  return Visit(order_.size(), constant_, cutoff, visit, choices);
}

// `sum` is the least that the choices so far allow, so no branch is in vain.
bool Elimination::Visit(size_t remaining, double sum, const double& cutoff,
                        absl::FunctionRef<bool(const Choices&)> visit,
                        Choices& choices) const {
  if (sum >= cutoff) return true;
  if (remaining == 0) return visit(choices);
  const int variable = order_[remaining - 1];
  const std::vector<double> sums = SumsFor(variable, choices);
  std::vector<int> options(sums.size());
  std::iota(options.begin(), options.end(), 0);
  std::ranges::stable_sort(options, {}, [&](int i) { return sums[i]; });
  for (const int option : options) {
    choices[variable] = option;
    const double excess = sums[option] - sums[options[0]];
    if (!Visit(remaining - 1, sum + excess, cutoff, visit, choices)) {
      return false;
    }
  }
  return true;
}

}  // namespace regatta::search
