#include "runtime/transfer/transfer.h"

#include <cstdint>
#include <limits>
#include <set>
#include <vector>

#include "auto_parallel/layout/shard.h"
#include "auto_parallel/reshard/cost.h"
#include "auto_parallel/reshard/geometry.h"
#include "auto_parallel/reshard/mesh_change.h"
#include "auto_parallel/reshard/planner.h"
#include "auto_parallel/reshard/testing/simulation.h"
#include "framework/base/selection.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/collective/in_process.h"

namespace regatta {
namespace {

// Each transfer runs twice, as an executor would run it.
absl::Status RunSteps(const std::vector<ReshardStep>& steps,
                      const ProcessMesh& mesh, Communicator& world,
                      Tensor& shard) {
  for (const ReshardStep& step : steps) {
    REGATTA_ASSIGN_OR_RETURN(
        Transfer transfer, Transfer::Create(step, shard.dtype(), mesh, world));
    REGATTA_RETURN_IF_ERROR(transfer.Run(shard).status());
    REGATTA_ASSIGN_OR_RETURN(shard, transfer.Run(shard));
  }
  return absl::OkStatus();
}

absl::Status RunOnMesh(const std::vector<ReshardStep>& steps,
                       const ProcessMesh& mesh, std::vector<Tensor>& shards) {
  return RunInProcess(static_cast<int>(mesh.size()), [&](Communicator& world) {
    return RunSteps(steps, mesh, world,
                    shards[mesh.FindPosition(world.rank()).value()]);
  });
}

TEST(TransferTest, RunsRandomRedistributions) {
  std::set<StepKind> kinds;
  uint64_t seed = 0;
  for (const ProcessMesh& mesh :
       {TestMesh("4"), TestMesh("2x2x2"),
        ProcessMesh::Create({2, 3}, {4, 0, 5, 2, 1, 3}).value()}) {
    for (const Shape& shape : {Shape{}, {12, 8}, {5, 1, 3}, {0, 2}}) {
      for (int i = 0; i < 12; ++i) {
        const Layout from = RandomLayout(shape, mesh, true, ++seed);
        const Layout to = RandomLayout(shape, mesh, true, ++seed);
        ASSERT_OK_AND_ASSIGN(const auto steps, PlanReshard(from, to, mesh));
        for (const ReshardStep& step : steps) kinds.insert(step.kind);
        std::vector<Tensor> shards = Distribute(Counting(shape), from, mesh);
        ASSERT_OK(RunOnMesh(steps, mesh, shards));
        ASSERT_OK(CheckShards(shards, Counting(shape), to, mesh))
            << Describe(steps, mesh);
      }
    }
  }
  EXPECT_EQ(kinds.size(), 7);  // All but halos.
}

TEST(TransferTest, ScattersAPartialSumOverUnevenColumns) {
  const ProcessMesh mesh = TestMesh("2");
  ASSERT_OK_AND_ASSIGN(const auto steps,
                       PlanReshard(TestLayout("[_,_]+x", {4, 5}, mesh),
                                   TestLayout("[_,x]", {4, 5}, mesh), mesh));
  std::vector<Tensor> shards = {Counting({4, 5}),
                                Tensor::Full({DataType::kInt64, {4, 5}}, 100)};
  ASSERT_OK(RunOnMesh(steps, mesh, shards));
  EXPECT_EQ(shards[0].ToInts(),
            (std::vector<int64_t>{100, 101, 102, 105, 106, 107, 110, 111, 112,
                                  115, 116, 117}));
  EXPECT_EQ(shards[1].ToInts(),
            (std::vector<int64_t>{103, 104, 108, 109, 113, 114, 118, 119}));
}

TEST(TransferTest, BecomingPartialKeepsInfinitiesAndSignedZeros) {
  const ProcessMesh mesh = TestMesh("2");
  const double infinity = std::numeric_limits<double>::infinity();
  const Tensor values = Tensor::FromDoubles({DataType::kFloat32, {4}},
                                            {-0.0, 0.0, -infinity, infinity});
  const Layout whole = Layout::Replicated({4});
  for (const char* text : {"[_]+x", "[_]+max(x)", "[_]+min(x)"}) {
    const Layout partial = TestLayout(text, {4}, mesh);
    std::vector<Tensor> shards = {values, values};
    ASSERT_OK(
        RunOnMesh(PlanReshard(whole, partial, mesh).value(), mesh, shards));
    ASSERT_OK(
        RunOnMesh(PlanReshard(partial, whole, mesh).value(), mesh, shards));
    EXPECT_TRUE(shards[1] == values) << text;
  }
}

TEST(TransferTest, NeedsScratchOnlyForDataThatIsNotContiguous) {
  const struct {
    const char* from;
    const char* to;
    int64_t scratch_elements;
  } cases[] = {{"[x,_]", "[_,_]", 0},   {"[_,x]", "[_,_]", 16},
               {"[_,_]+x", "[_,_]", 0}, {"[_,_]+x", "[x,_]", 0},
               {"[x,y]", "[y,x]", 0},   {"[_,_]", "[_,x]", 0},
               {"[x,_]", "[_,x]", 8}};
  const ProcessMesh mesh = TestMesh("2x2");
  for (const auto& c : cases) {
    ASSERT_OK_AND_ASSIGN(const auto steps,
                         PlanReshard(TestLayout(c.from, {4, 4}, mesh),
                                     TestLayout(c.to, {4, 4}, mesh), mesh));
    ASSERT_OK(RunInProcess(4, [&](Communicator& world) {
      const auto transfer =
          Transfer::Create(steps.at(0), DataType::kUInt8, mesh, world);
      EXPECT_EQ(transfer.value().scratch_bytes(), c.scratch_elements) << c.from;
      return absl::OkStatus();
    }));
  }
}

// The indices that the device's results read, found by reading them.
Runs IndicesRead(const Halo& halo, const Layout& layout, const Ints& device) {
  const Interval results =
      ShardBounds({halo.output_size, layout.dim(halo.dim)[0].axes}, device);
  std::set<int64_t> read;
  for (int64_t i = results.begin; i < results.end; ++i) {
    for (int64_t k = 0; k < halo.window.extent; ++k) {
      const int64_t index = i * halo.window.stride - halo.window.pad_before + k;
      if (index >= 0 && index < halo.window.input_size) read.insert(index);
    }
  }
  if (read.empty()) return {};
  return {{*read.begin(), *read.rbegin() + 1}};
}

TEST(TransferTest, ExchangesHalosWithCornersFarNeighboursAndEmptyShards) {
  const ProcessMesh mesh = TestMesh("4x2");
  const ops::Window windows[] = {{8, 3, 1, 1}, {7, 7, 1, 3}, {3, 2, 1, 0},
                                 {9, 1, 3, 2}, {2, 1, 1, 4}, {11, 4, 2, 0}};
  const auto halo = [](int dim, const ops::Window& w) {
    return Halo{dim,
                (w.input_size + 2 * w.pad_before - w.extent) / w.stride + 1, w};
  };
  for (const ops::Window& rows : windows) {
    for (const ops::Window& columns : windows) {
      const Tensor whole = Counting({2, rows.input_size, columns.input_size});
      const Layout layout = TestLayout("[_,x,y]", whole.shape(), mesh);
      const ReshardStep step{StepKind::kHalo,
                             layout.SplitAxes(),
                             layout,
                             layout,
                             {halo(1, rows), halo(2, columns)}};
      std::vector<Tensor> shards = Distribute(whole, layout, mesh);
      ASSERT_OK(RunOnMesh({step}, mesh, shards));
      for (int64_t i = 0; i < mesh.size(); ++i) {
        const Ints device = mesh.CoordinatesAt(i);
        EXPECT_TRUE(
            shards[i] ==
            Select(whole, {{{0, 2}},
                           IndicesRead(step.halos[0], layout, device),
                           IndicesRead(step.halos[1], layout, device)}));
      }
    }
  }
}

TEST(TransferTest, AHaloCostsWhatAnInnerDeviceReceives) {
  const ProcessMesh mesh = TestMesh("4x4");
  const Layout layout = TestLayout("[x,y]", {16, 16}, mesh);
  const ReshardStep step{StepKind::kHalo,
                         layout.SplitAxes(),
                         layout,
                         layout,
                         {{0, 16, {16, 3, 1, 1}}, {1, 16, {16, 3, 1, 1}}}};
  EXPECT_EQ(CommunicatedBytes(step, DataType::kUInt8), 6 * 6 - 4 * 4);
  EXPECT_EQ(PeakBytesPerDevice({step}, DataType::kUInt8), 6 * 6);
}

// Each process receives its shard once, and no more moves than the plan says.
void CheckTraffic(const MeshChangePlan& plan, const ProcessMesh& from_mesh,
                  const ProcessMesh& to_mesh, int ranks) {
  const auto size = [](const auto& selection) {
    return selection ? NumElements(SelectionShape(*selection)) : 0;
  };
  for (int rank = 0; rank < ranks; ++rank) {
    const Traffic traffic =
        TrafficBetween({from_mesh, plan.sent}, {to_mesh, plan.received}, rank);
    int64_t sent = 0;
    int64_t received = 0;
    for (const PeerTraffic& peer : traffic.peers) {
      if (peer.process_id != rank) sent += size(peer.send);
      received += size(peer.receive);
    }
    EXPECT_EQ(received, NumElements(traffic.output_shape));
    EXPECT_LE(sent * 4, plan.message_bytes);
  }
}

absl::Status ChangeMesh(const MeshChangePlan& plan,
                        const ProcessMesh& from_mesh,
                        const ProcessMesh& to_mesh, Communicator& world,
                        Tensor& shard) {
  if (from_mesh.FindPosition(world.rank()).ok()) {
    REGATTA_RETURN_IF_ERROR(RunSteps(plan.before, from_mesh, world, shard));
  }
  REGATTA_ASSIGN_OR_RETURN(
      Transfer transfer,
      Transfer::CreateBetween(plan.sent, from_mesh, plan.received, to_mesh,
                              DataType::kInt64, world));
  REGATTA_ASSIGN_OR_RETURN(shard, transfer.Run(shard));
  if (!to_mesh.FindPosition(world.rank()).ok()) return absl::OkStatus();
  return RunSteps(plan.after, to_mesh, world, shard);
}

TEST(TransferTest, MovesBetweenDisjointAndOverlappingMeshes) {
  constexpr int kRanks = 7;
  const ProcessMesh from_mesh = TestMesh("2x2");
  uint64_t seed = 0;
  for (const ProcessMesh& to_mesh :
       {ProcessMesh::Create({3}, {4, 5, 6}).value(),
        ProcessMesh::Create({2, 3}, {6, 1, 2, 5, 4, 3}).value()}) {
    for (int i = 0; i < 40; ++i) {
      const Tensor whole = Counting(i % 8 == 0 ? Shape{} : Shape{6, 2, 5});
      const Layout from = RandomLayout(whole.shape(), from_mesh, true, ++seed);
      const Layout to = RandomLayout(whole.shape(), to_mesh, true, ++seed);
      ASSERT_OK_AND_ASSIGN(const MeshChangePlan plan,
                           PlanMeshChange(from, from_mesh, to, to_mesh));
      CheckTraffic(plan, from_mesh, to_mesh, kRanks);
      std::vector<Tensor> held = Distribute(whole, from, from_mesh);
      held.resize(kRanks);
      ASSERT_OK(RunInProcess(kRanks, [&](Communicator& world) {
        return ChangeMesh(plan, from_mesh, to_mesh, world, held[world.rank()]);
      }));
      std::vector<Tensor> shards;
      for (int64_t id : to_mesh.process_ids()) shards.push_back(held[id]);
      ASSERT_OK(CheckShards(shards, whole, to, to_mesh));
    }
  }
}

TEST(GatherToRootTest, LeavesNoPaddingAndSendsNothingThatTheRootHas) {
  const ProcessMesh mesh = TestMesh("4x2");
  const Tensor whole = Counting({5, 10});
  for (const char* text : {"[x,_]", "[_,_]", "[y*x,_]", "[_,(2,5:x)]"}) {
    const Layout layout = TestLayout(text, whole.shape(), mesh);
    const std::vector<Tensor> shards = Distribute(whole, layout, mesh);
    ASSERT_OK(RunInProcess(8, [&](Communicator& world) {
      const auto result =
          GatherToRoot(shards[world.rank()], layout, mesh, world);
      EXPECT_TRUE(world.rank() == 0 ? result.value() == whole
                                    : result.value().num_elements() == 0);
      return absl::OkStatus();
    }));
  }
  const Layout replicated = Layout::Replicated(whole.shape());
  EXPECT_EQ(TrafficBetween({mesh, replicated}, {TestMesh("1"), replicated}, 0)
                .peers.at(0)
                .process_id,
            0);
}

TEST(TransferTest, RefusesBadInput) {
  const auto solo = MakeSoloCommunicator();
  const ProcessMesh one = TestMesh("1");
  const Layout whole = Layout::Replicated({4});
  const Layout partial = TestLayout("[_]+x", {4}, one);
  EXPECT_TRUE(
      FailsWith(GatherToRoot(Counting({4}), whole, TestMesh("2"), *solo),
                "has process 1"));
  EXPECT_TRUE(FailsWith(GatherToRoot(Counting({3}), whole, one, *solo),
                        "int64[4], not int64[3]"));
  EXPECT_TRUE(
      FailsWith(GatherToRoot(Counting({4}), partial, one, *solo), "partial"));
  EXPECT_TRUE(FailsWith(Transfer::Create({StepKind::kAllReduce,
                                          partial.partial(), partial, whole},
                                         DataType::kComplex64, one, *solo),
                        "all_reduce does not support complex64"));
}

}  // namespace
}  // namespace regatta
