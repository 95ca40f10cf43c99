#include "auto_parallel/search/bound/relaxation.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>

#include "auto_parallel/cost/step_work.h"

namespace regatta::search {
namespace {

using Source = cost::ValueWork::Source;

// A layer is worked out at most so often. After that, or once its entry repeats
// itself, an earlier result serves, less what the entries differ by.
constexpr int kMaxPassages = 4;
constexpr double kTolerance = 1e-4;

// The links within a node are at least as good as those between.
Cluster Idealised(Cluster cluster, const Tiers& tiers) {
  cluster.devices_per_node = tiers[kWithin].devices();
  Link& within = cluster.within_node;
  within.bandwidth =
      std::max(within.bandwidth, cluster.between_nodes.bandwidth);
  within.latency = std::min(within.latency, cluster.between_nodes.latency);
  return cluster;
}

template <typename Entry>
CostMatrix Tabulated(int rows, int columns, Entry entry) {
  CostMatrix matrix(rows, columns);
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column)
      matrix[row][column] = entry(row, column);
  }
  return matrix;
}

// The least cost of each target: that of a source, and of the moves from there
// in both tiers. `may_join` is of the moves within a node; see Tier::Seconds.
template <typename Seconds, typename MayJoin>
CostMatrix Transform(const CostMatrix& costs, std::array<int, 2> targets,
                     Seconds seconds, MayJoin may_join, Budget& budget) {
  const bool has_nodes = costs.rows() > 1 || targets[kBetween] > 1;
  const auto through = [&](bool joins) {
    const CostMatrix within =
        Tabulated(costs.columns(), targets[kWithin], [&](int from, int to) {
          return !has_nodes || may_join(from, to) == joins
                     ? seconds(kWithin, from, to, true)
                     : kUnreachable;
        });
    const CostMatrix between = Tabulated(
        targets[kBetween], costs.rows(),
        [&](int to, int from) { return seconds(kBetween, from, to, joins); });
    budget.SpendEntries(int64_t{costs.rows()} * (within.columns() + 3) *
                            (costs.columns() + between.rows()) / 30 +
                        (within.rows() * within.columns() +
                         between.rows() * between.columns()) /
                            3);
    return between * (costs * within);
  };
  CostMatrix joined = through(true);
  if (!has_nodes) return joined;
  const CostMatrix apart = through(false);
  return Tabulated(joined.rows(), joined.columns(), [&](int row, int column) {
    return std::min(joined[row][column], apart[row][column]);
  });
}

std::array<const OpSpreads::Tensor*, 2> TensorOf(const OpSpreads& spreads,
                                                 size_t index) {
  return {&spreads.tensors[kWithin][index], &spreads.tensors[kBetween][index]};
}

}  // namespace

Relaxation::Relaxation(const Workload& workload, const Forest& forest,
                       const Cluster& cluster, Lattice& lattice,
                       std::optional<ProcessMesh> pinned_on, Budget& budget)
    : workload_(workload),
      forest_(forest),
      lattice_(lattice),
      tiers_(lattice.tiers),
      pinned_on_(std::move(pinned_on)),
      budget_(budget),
      node_spreads_(workload.folding.first_ops.size()) {
  const ProcessMesh mesh = *ProcessMesh::Create(
      {tiers_[kBetween].devices(), tiers_[kWithin].devices()});
  for (int zero = 0; zero <= 3; ++zero) {
    terms_.emplace_back(workload.graph, Idealised(cluster, tiers_), mesh, -1,
                        zero);
  }
}

double Relaxation::Least(const Objective& objective) {
  return Least(objective, [](int, const Passage&, double, bool) {});
}

double Relaxation::Least(const Objective& objective, LayerVisitor visit) {
  const std::vector<Folding::Layer>& layers = workload_.folding.layers;
  struct Known {
    Passage passage;
    int count = 0;
  };
  absl::node_hash_map<int, Known> known;
  const CostMatrix anything;
  const CostMatrix* entry = &anything;
  double least = 0;
  for (int index = 0; index < std::ssize(layers); ++index) {
    const int like = layers[index].like;
    // Both layers must see the same dimensions as tokens.
    if (like == 0 || layers[like - 1].exit == ir::kNoValue ||
        (!entry->empty() &&
         forest_.token_dims[layers[like - 1].exit] !=
             forest_.token_dims[layers[layers[index - 1].like].exit])) {
      entry = &anything;
    }
    Known& last = known[like];
    double excess = last.count == 0 ? 0 : Excess(last.passage.entry, *entry);
    const double tolerance = kTolerance * last.passage.least;
    const bool repeats =
        last.count > 0 && excess <= tolerance &&
        (last.count > 1 || Excess(*entry, last.passage.entry) <= tolerance);
    const bool is_new = !repeats && last.count < kMaxPassages;
    if (is_new) {
      last.passage = Cross(like, *entry, objective);
      ++last.count;
      excess = 0;
    }
    least += last.passage.least - excess;
    visit(index, last.passage, last.passage.least - excess, is_new);
    entry = &last.passage.exit;
    budget_.SpendEntries(entry->rows() * entry->columns() / 2);
  }
  return least;
}

Relaxation::Passage Relaxation::Cross(int index, CostMatrix entry,
                                      const Objective& objective) {
  const Folding::Layer& layer = workload_.folding.layers[index];
  Passage passage{.entry = std::move(entry)};
  Messages messages;
  if (!passage.entry.empty()) {
    messages[workload_.folding.layers[index - 1].exit] = passage.entry;
  }
  for (size_t op = layer.begin; op < layer.end; ++op) {
    passage.least += CrossOp(op, objective, messages);
  }
  if (const auto exit = messages.find(layer.exit); exit != messages.end()) {
    passage.exit = std::move(exit->second);
  }
  return passage;
}

const SpreadOp& Relaxation::SpreadsOf(size_t index) {
  auto& spreads = node_spreads_[workload_.folding.op_nodes[index]];
  if (spreads != nullptr) return *spreads;
  const ir::Op& op = workload_.function().ops[index];
  std::vector<uint32_t> key = {
      static_cast<uint32_t>(workload_.graph.OpClass(index))};
  for (const auto* values : {&op.inputs, &op.outputs}) {
    for (const ir::ValueId value : *values) {
      key.push_back(forest_.token_dims[value]);
      key.push_back(IsFloat(workload_.function().TypeOf(value).dtype) ? 1 : 0);
    }
  }
  const auto [entry, is_new] = ops_.try_emplace(std::move(key));
  if (is_new) {
    entry->second = MakeSpreadOp(workload_, forest_, terms_[0], tiers_, index,
                                 lattice_.ops, budget_);
  }
  spreads = &entry->second;
  return *spreads;
}

const WeightSpreads& Relaxation::SpreadsOfWeight(ir::ValueId parameter) {
  const cost::ValueWork& work = workload_.graph.work().Value(parameter);
  std::vector<int64_t> key = {work.type.num_elements(),
                              static_cast<int64_t>(work.type.dtype),
                              static_cast<int64_t>(work.source), work.copies};
  for (const bool flag : {work.has_gradient, work.is_read_in_backward,
                          work.is_saved, workload_.graph.work().accumulates}) {
    key.push_back(flag ? 1 : 0);
  }
  std::optional<std::array<int64_t, 2>> shards;
  if (const auto pin = PinOf(parameter)) {
    shards = {(*pin)[kWithin].shards(), (*pin)[kBetween].shards()};
    key.insert(key.end(), shards->begin(), shards->end());
  }
  const auto [entry, is_new] = lattice_.weights.try_emplace(
      std::move(key), terms_, tiers_, parameter, shards);
  if (is_new)
    budget_.Spend(tiers_[kWithin].size() * tiers_[kBetween].size() / 4.0);
  return entry->second;
}

// Messages are kept with their least entry at 0. Returns what was taken off.
double Relaxation::CrossOp(size_t index, const Objective& objective,
                           Messages& messages) {
  const ir::Op& op = workload_.function().ops[index];
  if (!op.regions.empty() || op.type == "constant") return 0;
  const auto& [spreads, seconds] = SpreadsOf(index);
  if (spreads == nullptr) return 0;
  const int rows = spreads->states[kBetween];
  const int columns = spreads->states[kWithin];
  std::vector<float> sums(spreads->total_of_state.size());
  std::ranges::transform(spreads->total_of_state, sums.begin(), [&](int total) {
    return seconds[total] * static_cast<float>(objective.weights.microbatch);
  });
  budget_.Spend(3);

  for (int i = 0; i < std::ssize(op.inputs); ++i) {
    const float share = forest_.shares[workload_.folding.op_nodes[index]][i];
    if (share == 0) continue;
    const CostMatrix read = Read(index, i, objective, messages);
    if (read.empty()) continue;
    const auto [near, far] = TensorOf(*spreads, i);
    float* sum = sums.data();
    for (int row = 0; row < rows; ++row) {
      const float* costs = read[far->port_of_state[row]];
      for (const int port : near->port_of_state) *sum++ += share * costs[port];
    }
    budget_.SpendEntries(rows * columns / 4);
  }

  const float least = std::ranges::min(sums);
  double taken = least;
  const float share =
      1 / static_cast<float>(std::max<size_t>(op.outputs.size(), 1));
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    const auto result = TensorOf(*spreads, op.inputs.size() + i);
    CostMatrix produced(static_cast<int>(result[kBetween]->ports.size()),
                        static_cast<int>(result[kWithin]->ports.size()));
    const float* sum = sums.data();
    for (int row = 0; row < rows; ++row) {
      float* costs = produced[result[kBetween]->port_of_state[row]];
      for (const int port : result[kWithin]->port_of_state) {
        costs[port] = std::min(costs[port], share * (*sum++ - least));
      }
    }
    budget_.SpendEntries(rows * columns / 2);
    CostMatrix held = Hold(op.outputs[i], produced, result, objective);
    taken += held.Normalize();
    messages[op.outputs[i]] = std::move(held);
  }
  return taken;
}

// CostTerms::Fetch and Return, from each spread in which the value may be held.
CostMatrix Relaxation::Read(size_t op, int operand, const Objective& objective,
                            const Messages& messages) {
  const ir::ValueId value = workload_.function().ops[op].inputs[operand];
  const cost::ValueWork& work = workload_.graph.work().Value(value);
  const auto tensor = TensorOf(*SpreadsOf(op).spreads, operand);
  const bool in_backward = terms_[0].ReadsInBackward(op, operand);
  const bool gives_gradient = terms_[0].GivesGradient(op, operand);
  const auto message = messages.find(value);
  if (message == messages.end() && workload_.outline.IsParameter(value)) {
    budget_.SpendEntries(std::ssize(tensor[kWithin]->ports) *
                         std::ssize(tensor[kBetween]->ports) * 2 *
                         (1 + objective.most_zero - objective.least_zero));
    return SpreadsOfWeight(value).Read(tensor, in_backward, gives_gradient,
                                       objective);
  }
  CostMatrix pinned;
  if (message == messages.end()) {
    if (work.source == Source::kConstant || !PinOf(value)) return {};
    pinned = Pinned(
        value, CostMatrix(tiers_[kBetween].size(), tiers_[kWithin].size(), 0));
  }

  const auto bytes = static_cast<float>(work.type.byte_size());
  const auto each =
      static_cast<float>(bytes > 0 ? objective.weights.microbatch : 0);
  const float fetches = in_backward ? 2 * each : each;
  const float returns = gives_gradient && work.is_activation ? each : 0;
  const auto seconds = [&](int index, int held, int target, bool may_join) {
    const Tier& tier = tiers_[index];
    const OpSpreads::Port& port = tensor[index]->ports[target];
    return fetches * tier.Seconds(held, port.spread, bytes, may_join) +
           returns *
               tier.Seconds(port.gradient, tier.Reduced(held), bytes, may_join);
  };
  const auto may_join = [&](int held, int target) {
    return tiers_[kWithin].IsAllPartial(held) ||
           tiers_[kWithin].IsAllPartial(
               tensor[kWithin]->ports[target].gradient);
  };
  return Transform(pinned.empty() ? message->second : pinned,
                   {static_cast<int>(tensor[kWithin]->ports.size()),
                    static_cast<int>(tensor[kBetween]->ports.size())},
                   seconds, may_join, budget_);
}

// CostTerms::Hold, from each port of the result.
CostMatrix Relaxation::Hold(
    ir::ValueId value, const CostMatrix& produced,
    const std::array<const OpSpreads::Tensor*, 2>& result,
    const Objective& objective) {
  const cost::ValueWork& work = workload_.graph.work().Value(value);
  const auto bytes = static_cast<float>(work.type.byte_size());
  const auto each =
      static_cast<float>(bytes > 0 ? objective.weights.microbatch : 0);
  const bool is_weight = work.source == Source::kWeight;
  const float forward = work.is_repeated ? 2 * each : each;
  const float backward = !work.has_gradient             ? 0
                         : work.is_read_by_own_gradient ? 2 * each
                                                        : each;
  const float output = work.is_output && !is_weight ? each : 0;
  const auto seconds = [&](int index, int source, int held, bool may_join) {
    const Tier& tier = tiers_[index];
    const int given = result[index]->ports[source].spread;
    const int reduced = tier.Reduced(held);
    return forward * tier.Seconds(given, held, bytes, may_join) +
           backward *
               tier.Seconds(reduced, tier.Reduced(given), bytes, may_join) +
           output * tier.Seconds(held, reduced, bytes, may_join);
  };
  const auto may_join = [&](int source, int held) {
    return tiers_[kWithin].IsAllPartial(
               result[kWithin]->ports[source].spread) ||
           (output > 0 && tiers_[kWithin].IsAllPartial(held));
  };
  CostMatrix held =
      Transform(produced, {tiers_[kWithin].size(), tiers_[kBetween].size()},
                seconds, may_join, budget_);
  const double room =
      objective.Of({.weight_bytes = is_weight ? work.copies * double{bytes} : 0,
                    .saved_bytes = work.is_saved ? double{bytes} : 0});
  for (int row = 0; room > 0 && row < held.rows(); ++row) {
    const double share =
        room / static_cast<double>(tiers_[kBetween][row].shards());
    for (int column = 0; column < held.columns(); ++column) {
      held[row][column] += static_cast<float>(
          share / static_cast<double>(tiers_[kWithin][column].shards()));
    }
  }
  return PinOf(value) ? Pinned(value, held) : held;
}

// The devices within a node are the mesh's least significant, prime by prime.
std::optional<std::array<Spread, 2>> Relaxation::PinOf(
    ir::ValueId value) const {
  const Layout* layout = workload_.outline.PinOf(value);
  if (layout == nullptr) return std::nullopt;
  std::array<Spread, 2> spreads;
  const auto count = [&](const Axes& axes, int64_t Spread::* field) {
    for (const AxisPart& part : axes) {
      int64_t stride = part.stride;
      for (int axis = part.axis + 1; axis < pinned_on_->ndim(); ++axis) {
        stride *= pinned_on_->shape()[axis];
      }
      const int64_t node = tiers_[kWithin].devices();
      const int64_t near =
          std::gcd(node, stride * part.size) / std::gcd(node, stride);
      spreads[kWithin].*field *= near;
      spreads[kBetween].*field *= part.size / near;
    }
  };
  for (int dim = 0; dim < layout->rank(); ++dim) {
    count(AxesOf(layout->dim(dim)),
          forest_.IsTokenDim(value, dim) ? &Spread::tokens : &Spread::features);
  }
  count(layout->partial(), &Spread::partial);
  return spreads;
}

CostMatrix Relaxation::Pinned(ir::ValueId value,
                              const CostMatrix& costs) const {
  const std::array<Spread, 2> pin =
      PinOf(value).value_or(std::array<Spread, 2>());
  const int row = tiers_[kBetween].IndexOf(pin[kBetween]);
  const int column = tiers_[kWithin].IndexOf(pin[kWithin]);
  CostMatrix only(costs.rows(), costs.columns());
  only[row][column] = costs[row][column];
  return only;
}

}  // namespace regatta::search
