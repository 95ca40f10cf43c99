#include "runtime/ranks/placement.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "runtime/ranks/topology.h"

namespace regatta {
namespace {

using Core = std::vector<int>;  // Its processors.
using Cores = std::vector<Core>;

// The cores of each node. With more ranks than cores, just enough cores are
// split into their processors for each rank to have one.
std::vector<Cores> CoresByNode(const Topology& topology, int ranks) {
  std::map<std::pair<int, int>, Core> cores;
  for (const Cpu& cpu : topology.cpus) {
    cores[{cpu.node, cpu.core}].push_back(cpu.id);
  }
  int missing = ranks - static_cast<int>(cores.size());
  std::map<int, Cores> nodes;
  for (auto& [key, core] : cores) {
    Cores& node = nodes[key.first];
    for (; missing > 0 && core.size() > 1; --missing) {
      node.push_back({core.front()});
      core.erase(core.begin());
    }
    node.push_back(core);
  }
  std::vector<Cores> result;
  result.reserve(nodes.size());
  for (auto& [id, node] : nodes) result.push_back(std::move(node));
  return result;
}

// Gives each next rank to the node where it would get the most cores.
std::vector<Cores> SplitNodes(const std::vector<Cores>& nodes, int ranks) {
  std::vector<size_t> counts(nodes.size());
  for (int rank = 0; rank < ranks; ++rank) {
    size_t best = 0;
    for (size_t i = 1; i < nodes.size(); ++i) {
      if (nodes[i].size() * (counts[best] + 1) >
          nodes[best].size() * (counts[i] + 1)) {
        best = i;
      }
    }
    ++counts[best];
  }
  std::vector<Cores> shares;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const auto start = [&](size_t part) {
      return nodes[i].begin() +
             static_cast<std::ptrdiff_t>(part * nodes[i].size() / counts[i]);
    };
    for (size_t part = 0; part < counts[i]; ++part) {
      shares.emplace_back(start(part), start(part + 1));
    }
  }
  return shares;
}

// Gives each next node, largest first, to the rank with the fewest cores.
std::vector<Cores> JoinNodes(std::vector<Cores> nodes, int ranks) {
  std::ranges::stable_sort(nodes, std::greater<>(), &Cores::size);
  std::vector<Cores> shares(ranks);
  for (const Cores& node : nodes) {
    Cores& least = *std::ranges::min_element(shares, {}, &Cores::size);
    least.insert(least.end(), node.begin(), node.end());
  }
  return shares;
}

// `cores` and `cpus` are what one of `ranks` has to itself.
Share ShareOf(double cores, double cpus, double quota, int ranks, int threads) {
  constexpr double kRounding = 1e-6;
  if (quota > 0) cpus = std::min(cpus, quota / ranks);
  if (threads == 0) {
    threads = std::max(1, static_cast<int>(std::min(cores, cpus) + kRounding));
  }
  return {threads, threads > cpus + kRounding};
}

}  // namespace

Placement PlaceRanks(const Topology& topology, int ranks, int threads) {
  Placement placement{{std::max(threads, 1), /*crowded=*/true},
                      std::vector<std::vector<int>>(ranks)};
  if (ranks > topology.cpus.size()) return placement;

  const std::vector<Cores> nodes = CoresByNode(topology, ranks);
  const std::vector<Cores> shares =
      ranks < nodes.size() ? JoinNodes(nodes, ranks) : SplitNodes(nodes, ranks);
  size_t cores = topology.cpus.size();
  size_t cpus = topology.cpus.size();
  for (int rank = 0; rank < ranks; ++rank) {
    std::vector<int>& own = placement.cpus[rank];
    for (const Core& core : shares[rank]) {
      own.insert(own.end(), core.begin(), core.end());
    }
    std::ranges::sort(own);
    cores = std::min(cores, shares[rank].size());
    cpus = std::min(cpus, own.size());
  }
  placement.share =
      ShareOf(static_cast<double>(cores), static_cast<double>(cpus),
              topology.quota, ranks, threads);
  // Threads that do not fit their rank's share would queue beside idle cores.
  if (threads > cpus) placement.cpus.assign(ranks, {});
  return placement;
}

Share FairShare(const Topology& topology,
                const std::vector<std::vector<int>>& neighbours, int threads) {
  std::map<int, std::set<const void*>> core_users;
  double cpus = 0;
  for (const Cpu& cpu : topology.cpus) {
    int users = 0;
    for (const std::vector<int>& allowed : neighbours) {
      if (std::ranges::find(allowed, cpu.id) == allowed.end()) continue;
      ++users;
      core_users[cpu.core].insert(&allowed);
    }
    cpus += 1.0 / users;
  }
  double cores = 0;
  for (const auto& [core, users] : core_users) {
    cores += 1 / static_cast<double>(users.size());
  }
  return ShareOf(cores, cpus, topology.quota,
                 static_cast<int>(neighbours.size()), threads);
}

}  // namespace regatta
