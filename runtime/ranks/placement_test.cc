#include "runtime/ranks/placement.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "runtime/ranks/topology.h"

namespace regatta {
namespace {

using Lists = std::vector<std::vector<int>>;

// Numbered as Linux usually does: every core's first processor comes first.
Topology Machine(const std::vector<int>& cores_by_node, int smt,
                 double quota = 0) {
  Topology topology{.quota = quota};
  for (int sibling = 0; sibling < smt; ++sibling) {
    int core = 0;
    for (int node = 0; node < cores_by_node.size(); ++node) {
      for (int i = 0; i < cores_by_node[node]; ++i) {
        const auto id = static_cast<int>(topology.cpus.size());
        topology.cpus.push_back({id, core++, node});
      }
    }
  }
  return topology;
}

TEST(PlaceRanksTest, Cases) {
  const struct {
    const char* name;
    Topology topology;
    int ranks;
    int threads;
    Share share;
    Lists cpus;
  } cases[] = {
      {"halves", Machine({4}, 1), 2, 0, {2}, {{0, 1}, {2, 3}}},
      {"siblings", Machine({4}, 2), 2, 0, {2}, {{0, 1, 4, 5}, {2, 3, 6, 7}}},
      {"uneven", Machine({5}, 1), 2, 0, {2}, {{0, 1}, {2, 3, 4}}},
      {"nodes", Machine({3, 3}, 1), 3, 0, {1}, {{0}, {1, 2}, {3, 4, 5}}},
      {"a tiny node", Machine({1, 6}, 1), 2, 0, {3}, {{1, 2, 3}, {4, 5, 6}}},
      {"one rank", Machine({2, 2}, 1), 1, 0, {4}, {{0, 1, 2, 3}}},
      {"many nodes", Machine({1, 1, 1, 1}, 1), 2, 0, {2}, {{0, 2}, {1, 3}}},
      {"split a core", Machine({2}, 2), 3, 0, {1}, {{0}, {2}, {1, 3}}},
      {"too many ranks", Machine({2}, 1), 3, 0, {1, true}, {{}, {}, {}}},
      {"quota", Machine({6}, 1, 4.5), 2, 0, {2}, {{0, 1, 2}, {3, 4, 5}}},
      {"tiny quota", Machine({2}, 1, 0.5), 2, 0, {1, true}, {{0}, {1}}},
      {"fewer threads", Machine({4}, 1), 2, 1, {1}, {{0, 1}, {2, 3}}},
      {"a thread a sibling", Machine({2}, 2), 2, 2, {2}, {{0, 2}, {1, 3}}},
      {"too many threads", Machine({4}, 1), 2, 3, {3, true}, {{}, {}}},
      {"affinity", {{{2, 2, 0}, {9, 1, 0}}}, 2, 0, {1}, {{9}, {2}}},
  };
  for (const auto& test : cases) {
    const Placement placement =
        PlaceRanks(test.topology, test.ranks, test.threads);
    EXPECT_EQ(placement.share, test.share) << test.name;
    EXPECT_EQ(placement.cpus, test.cpus) << test.name;
  }
}

void ExpectDisjointAndLocal(const Topology& topology, int nodes, int cores,
                            int ranks) {
  const Placement placement = PlaceRanks(topology, ranks, 0);
  std::set<int> used;
  std::map<int, int> owners;
  for (int rank = 0; rank < ranks; ++rank) {
    std::set<int> own_nodes;
    std::set<int> own_cores;
    for (const int id : placement.cpus[rank]) {
      const Cpu& cpu = topology.cpus.at(id);
      EXPECT_TRUE(used.insert(id).second);
      own_nodes.insert(cpu.node);
      own_cores.insert(cpu.core);
      const int owner = owners.emplace(cpu.core, rank).first->second;
      EXPECT_TRUE(owner == rank || ranks > cores);
    }
    EXPECT_TRUE(own_nodes.size() == 1 || ranks < nodes);
    EXPECT_GE(own_cores.size(), placement.share.threads);
  }
  EXPECT_FALSE(placement.share.crowded);
}

TEST(PlaceRanksTest, RanksAreDisjointAndLocalOnEverySmallMachine) {
  for (const std::vector<int>& nodes :
       Lists{{1}, {7}, {4, 4}, {1, 5}, {3, 2, 6}, {2, 2, 2, 2}}) {
    for (const int smt : {1, 2, 4}) {
      const Topology topology = Machine(nodes, smt);
      const auto cpus = static_cast<int>(topology.cpus.size());
      for (int ranks = 1; ranks <= cpus; ++ranks) {
        SCOPED_TRACE(testing::Message() << ranks << " ranks on " << cpus);
        ExpectDisjointAndLocal(topology, static_cast<int>(nodes.size()),
                               cpus / smt, ranks);
      }
    }
  }
}

TEST(FairShareTest, DividesEachCoreAmongTheRanksThatMayUseIt) {
  const std::vector<int> all = {0, 1, 2, 3, 4, 5};
  EXPECT_EQ(FairShare(Machine({6}, 1), {all, {}}, 0), Share{6});
  EXPECT_EQ(FairShare(Machine({6}, 1), {all, all, all}, 0), Share{2});
  EXPECT_EQ(FairShare(Machine({6}, 1), {all, {4, 5}}, 0), Share{5});
  EXPECT_EQ(FairShare(Machine({3}, 2), {all}, 0), Share{3});
  EXPECT_EQ(FairShare(Machine({6}, 1, 4), {all, {}}, 0), Share{2});
  EXPECT_EQ(FairShare(Machine({1}, 1), {{0}, {0}}, 0), (Share{1, true}));
  EXPECT_EQ(FairShare(Machine({6}, 1), {all, all}, 4), (Share{4, true}));
}

std::string FakeRoot(const std::map<std::string, std::string>& files) {
  static int count = 0;
  const std::string root =
      testing::TempDir() + "/root" + std::to_string(++count);
  for (const auto& [name, text] : files) {
    const std::filesystem::path path = root + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  }
  return root;
}

// Has hwloc describe another machine for as long as this lives.
struct SyntheticMachine {
  explicit SyntheticMachine(const char* text) {
    setenv("HWLOC_SYNTHETIC", text, 1);
  }
  ~SyntheticMachine() { unsetenv("HWLOC_SYNTHETIC"); }
};

TEST(ReadTopologyTest, ReadsCoresAndNodes) {
  const SyntheticMachine machine(
      "node:2(indexes=0,2) core:2 pu:2(indexes=0,4,1,5,2,3,6,7)");
  EXPECT_EQ(ReadTopology({1, 5, 7}).cpus,
            (std::vector<Cpu>{{1, 1, 0}, {5, 1, 0}, {7, 6, 2}}));
}

TEST(ReadTopologyTest, AssumesTheSimplestOfUnknownProcessors) {
  const SyntheticMachine machine("pu:1");
  const Topology topology = ReadTopology({3, 4}, FakeRoot({}));
  EXPECT_EQ(topology.cpus, (std::vector<Cpu>{{3, 3, 0}, {4, 4, 0}}));
  EXPECT_EQ(topology.quota, 0);
}

TEST(ReadTopologyTest, FindsTheLeastQuota) {
  const auto quota = [](const std::map<std::string, std::string>& files) {
    return ReadTopology({0}, FakeRoot(files)).quota;
  };
  const std::string self = "/proc/self/cgroup";
  const std::string v1 = "/sys/fs/cgroup/cpu,cpuacct";
  EXPECT_EQ(quota({{self, "0::/a/b:c"},
                   {"/sys/fs/cgroup/a/cpu.max", "250000 100000"},
                   {"/sys/fs/cgroup/a/b:c/cpu.max", "400000 100000"},
                   {"/sys/fs/cgroup/other/cpu.max", "1000 100000"}}),
            2.5);
  EXPECT_EQ(quota({{self, "0::/"}, {"/sys/fs/cgroup/cpu.max", "max 100000"}}),
            0);
  // A container sees the host's path, but only its own folder.
  EXPECT_EQ(quota({{self, "5:memory:/x\n4:cpu,cpuacct:/docker/1"},
                   {v1 + "/cpu.cfs_quota_us", "150000"},
                   {v1 + "/cpu.cfs_period_us", "50000"}}),
            3);
  EXPECT_EQ(quota({{self, "4:cpu,cpuacct:/"},
                   {v1 + "/cpu.cfs_quota_us", "-1"},
                   {v1 + "/cpu.cfs_period_us", "100000"}}),
            0);
}

}  // namespace
}  // namespace regatta
