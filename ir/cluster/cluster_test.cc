#include "ir/cluster/cluster.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <random>
#include <set>
#include <vector>

#include "gtest/gtest.h"
#include "ir/core/function.h"

namespace regatta::ir {
namespace {

using Groups = std::vector<std::vector<int>>;

// Value 0 is the input, and op i defines value i + 1.
struct Program {
  Program() { function.inputs.push_back({"x", function.AddValue({})}); }

  ValueId Add(Role role, const ValueIds& inputs, Read read = Read::kEachOnce) {
    traits.push_back({role, {}});
    traits.back().reads.assign(inputs.size(), read);
    return function.AddOp({.inputs = inputs}, {TensorType{}})[0];
  }

  std::vector<Cluster> Clusters() const {
    return FindClusters(
        function, [&](const Op& op) { return traits[op.outputs[0] - 1]; });
  }

  Groups Grouped() const {
    Groups groups;
    for (const Cluster& cluster : Clusters()) groups.push_back(cluster.ops);
    return groups;
  }

  Function function;
  std::vector<OpTraits> traits;
};

TEST(FindClusters, StoresAValueThatALaterOpAlsoReads) {
  Program p;
  const ValueId shared = p.Add(Role::kCompute, {0});
  const ValueId last = p.Add(Role::kCompute, {shared});
  p.Add(Role::kOpaque, {shared, last});
  ASSERT_EQ(p.Grouped(), (Groups{{0, 1}}));
  EXPECT_EQ(p.Clusters()[0].outputs, (ValueIds{last, shared}));
}

TEST(FindClusters, DoesNotGoAroundAnOpaqueOp) {
  Program p;
  const ValueId first = p.Add(Role::kCompute, {0});
  p.Add(Role::kCompute, {first, p.Add(Role::kOpaque, {first})});
  EXPECT_EQ(p.Grouped(), (Groups{{0}, {2}}));
}

TEST(FindClusters, ComputesNothingUnderARepeatedRead) {
  Program p;
  const ValueId view = p.Add(Role::kView, {p.Add(Role::kCompute, {0})});
  p.Add(Role::kCompute, {view}, Read::kRepeatedly);
  EXPECT_EQ(p.Grouped(), (Groups{{0}, {1, 2}}));
}

TEST(FindClusters, CopiesViewsAndLeavesLoneAliases) {
  Program p;
  const ValueId view = p.Add(Role::kView, {0});
  for (int i = 0; i < 2; ++i) {
    p.Add(Role::kOpaque,
          {p.Add(Role::kAlias, {p.Add(Role::kCompute, {view})})});
  }
  EXPECT_EQ(p.Grouped(), (Groups{{0, 1}, {0, 4}}));
}

TEST(FindClusters, KeepsPrioritiesApart) {
  Program p;
  p.Add(Role::kCompute, {p.Add(Role::kCompute, {0})});
  p.function.ops[0].origin =
      std::make_shared<Origin>(Origin{.scheduling_priority = -1});
  EXPECT_EQ(p.Grouped(), (Groups{{0}, {1}}));
}

TEST(FindClusters, CutsALongChain) {
  Program p;
  for (ValueId value = 0; value < 1000 * kMaxClusterOps; ++value) {
    p.Add(Role::kCompute, {value});
  }
  EXPECT_EQ(p.Clusters().size(), 1000);
}

Program RandomProgram(uint32_t seed) {
  std::mt19937 random(seed);
  Program p;
  for (int count = 1; count <= 40; ++count) {
    ValueIds inputs(1 + random() % 2);
    for (ValueId& input : inputs)
      input = count - 1 - random() % std::min(count, 4);
    const ValueId value = p.Add(
        random() % 2 ? Role::kCompute : static_cast<Role>(random() % 7), inputs,
        random() % 4 ? Read::kEachOnce : static_cast<Read>(random() % 4));
    if (random() % 10 == 0) p.function.outputs.push_back({"y", value});
  }
  return p;
}

// Running in order finds every operand, so there is no cycle.
TEST(FindClusters, RandomProgramsRunInOrderAndKeepTheirBarriers) {
  for (uint32_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    const Program p = RandomProgram(seed);
    std::vector<Cluster> tasks;
    for (int i = 0; i < std::ssize(p.traits); ++i)
      tasks.push_back({{i}, {i + 1}});
    for (const Cluster& cluster : p.Clusters()) {
      for (const int op : cluster.ops) {
        EXPECT_GT(p.traits[op].role, Role::kOpaque);
        tasks[op] = {};
      }
      tasks[cluster.ops.back()] = cluster;
      for (int op = cluster.ops.front(); op < cluster.ops.back(); ++op) {
        EXPECT_NE(p.traits[op].role, Role::kBarrier);
      }
    }
    std::set<ValueId> stored = {0};
    for (const Cluster& task : tasks) {
      std::set<ValueId> known = stored;
      for (const int op : task.ops) {
        for (const ValueId input : p.function.ops[op].inputs) {
          ASSERT_TRUE(known.contains(input));
        }
        known.insert(op + 1);
      }
      for (const ValueId output : task.outputs) {
        ASSERT_TRUE(known.contains(output) && stored.insert(output).second);
      }
    }
    for (const Binding& output : p.function.outputs) {
      EXPECT_TRUE(stored.contains(output.value));
    }
  }
}

}  // namespace
}  // namespace regatta::ir
