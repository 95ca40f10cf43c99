// A Session on ranks of its own, which this program also serves.

#include "runtime/session/session.h"

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "framework/base/status_macros.h"
#include "framework/io/save_weights.h"
#include "framework/program_proto.h"
#include "framework/testing/status_checks.h"
#include "framework/testing/test_files.h"
#include "gtest/gtest.h"
#include "ops/models/decoder.h"
#include "runtime/ranks/rank_server.h"
#include "runtime/ranks/worker.h"

namespace regatta {
namespace {

std::vector<Tensor> Batch(int64_t rows) {
  const Tensor tokens = Tensor::Full({DataType::kInt64, {rows, 4}}, 3);
  return {tokens, tokens};
}

TEST(SessionTest, GoesOnAfterOneRankFailedToLoadNewSizes) {
  const std::string prefix = testing::TempDir() + "/any_batch";
  ASSERT_OK(models::WriteDecoder({.layers = 1,
                                  .hidden = 8,
                                  .heads = 2,
                                  .vocabulary = 5,
                                  .sequence = 4,
                                  .batch = -1},
                                 prefix, true)
                .status());
  const std::string dumps = testing::TempDir() + "/dumps";
  Session session(LoadedModel::Open(prefix).value(),
                  {.plan = {.request = {*ProcessMesh::Parse("2")}},
                   .ranks = {.timeout_seconds = 20, .dump_dir = dumps}});
  ASSERT_OK(session.Run(Batch(2)).status());

  const std::string blocked = dumps + "/rank1-00-partition.txt";
  ASSERT_TRUE(std::filesystem::remove(blocked));
  std::filesystem::create_directory(blocked);
  EXPECT_TRUE(FailsWith(session.Run(Batch(4)), "rank 1: "));
  std::filesystem::remove(blocked);

  ASSERT_OK_AND_ASSIGN(const RunResult result, session.Run(Batch(4)));
  ASSERT_OK_AND_ASSIGN(const CheckResult check,
                       session.Check(Batch(4), result, 1e-5));
  EXPECT_EQ(check.failure, "");
  EXPECT_TRUE(
      FailsWith(session.Check(Batch(4), {}, 1e-5), "needs the outputs"));
}

using Doubles = std::vector<double>;

// Writes a .pdmodel whose one input is "x" and whose one output is "y".
class ModelWriter {
 public:
  ModelWriter(DataType dtype, const Shape& shape) {
    block_.Var("x")->set_shape({shape.begin(), shape.end()});
    block_.Var("x")->set_dtype(dtype);
    Op("feed", {}, {"Out", {"x"}}, {{"col", int64_t{0}}});
  }

  void Weight(const std::string& name, const Tensor& value) {
    block_.Var(name)->set_shape({value.shape().begin(), value.shape().end()});
    block_.Var(name)->set_persistable(true);
    weights_[name] = value;
  }

  void Op(const std::string& type, const std::vector<OpDesc::Slot>& inputs,
          const OpDesc::Slot& output,
          const std::vector<OpDesc::NamedAttribute>& attrs = {}) {
    OpDesc& op = *block_.AppendOp(OpDesc(type));
    for (const auto& [slot, vars] : inputs) op.SetInput(slot, vars);
    for (const auto& [name, value] : attrs) op.SetAttr(name, value);
    const auto& [slot, vars] = output;
    op.SetOutput(slot, vars);
    for (const std::string& var : vars) block_.Var(var);
  }

  LoadedModel Finish() {
    Op("fetch", {{"X", {"y"}}}, {"Out", {}}, {{"col", int64_t{0}}});
    const std::string prefix = MakeTestFolder() + "/model";
    PutFile(prefix + ".pdmodel", SerializeProgram(program_).value());
    std::vector<ModelTensor> listed;
    for (const auto& [name, value] : weights_) {
      listed.push_back({name, name, value.type()});
    }
    EXPECT_OK(
        SaveWeights(prefix + ".pdiparams", listed,
                    [&](const std::string& name) { return weights_[name]; }));
    return LoadedModel::Open(prefix).value();
  }

 private:
  ProgramDesc program_;
  BlockDesc& block_ = *program_.mutable_block(0);
  std::map<std::string, Tensor> weights_;
};

// y = table[x] * ++calls, where the table is 1, 2, 3, 4. With `selects`, it
// keeps only the entries that are above 2, so y's size depends on x.
LoadedModel Counter(bool selects = false) {
  ModelWriter model(DataType::kInt64, {-1});
  model.Weight("calls", Tensor::Full({DataType::kFloat32, {1}}, 0));
  model.Weight("table",
               Tensor::FromDoubles({DataType::kFloat32, {4}}, {1, 2, 3, 4}));
  model.Op("increment", {{"X", {"calls"}}}, {"Out", {"calls"}},
           {{"step", 1.0}});
  model.Op("gather", {{"X", {"table"}}, {"Index", {"x"}}}, {"Out", {"all"}});
  if (selects) {
    model.Op("fill_any_like", {{"X", {"all"}}}, {"Out", {"two"}},
             {{"value", 2.0}});
    model.Op("greater_than", {{"X", {"all"}}, {"Y", {"two"}}},
             {"Out", {"mask"}});
    model.Op("masked_select", {{"X", {"all"}}, {"Mask", {"mask"}}},
             {"Y", {"some"}});
  }
  model.Op("elementwise_mul",
           {{"X", {selects ? "some" : "all"}}, {"Y", {"calls"}}},
           {"Out", {"y"}});
  return model.Finish();
}

std::vector<Tensor> Ids(const std::vector<int64_t>& ids) {
  return {Tensor::FromInts({DataType::kInt64, {std::ssize(ids)}}, ids)};
}

Doubles Output(Session& session, const std::vector<int64_t>& ids,
               int steps = 1) {
  const absl::StatusOr<RunResult> result = session.Run(Ids(ids), {steps});
  EXPECT_OK(result.status());
  return result.ok() ? result->outputs[0].tensor.ToDoubles() : Doubles();
}

SessionOptions TwoRanks() {
  return {.plan = {.request = {*ProcessMesh::Parse("2")}},
          .ranks = {.threads = 1, .timeout_seconds = 20}};
}

TEST(SessionTest, ABufferCountsCallsOfAnySizeButNotThoseThatFail) {
  Session session(Counter(), TwoRanks());
  EXPECT_EQ(Output(session, {0, 1}), (Doubles{1, 2}));
  EXPECT_EQ(Output(session, {0, 1}), (Doubles{2, 4}));
  EXPECT_EQ(Output(session, {3, 2, 1, 0}), (Doubles{12, 9, 6, 3}));
  EXPECT_TRUE(FailsWith(session.Run(Ids({0, 9})), "rank 1: "));
  EXPECT_EQ(Output(session, {0, 1}, /*steps=*/3), (Doubles{6, 12}));
  EXPECT_EQ(Output(session, {2}), Doubles{21});
}

TEST(SessionTest, ACheckStartsFromTheBuffersOfTheCheckedStep) {
  Session session(Counter(), TwoRanks());
  const std::vector<Tensor> ids = Ids({0, 1});
  ASSERT_OK_AND_ASSIGN(RunResult result, session.Run(ids));
  EXPECT_TRUE(FailsWith(session.Check(ids, result, 0), "writes buffers"));

  ASSERT_OK_AND_ASSIGN(result,
                       session.Run(ids, {.steps = 2, .return_buffers = true}));
  EXPECT_EQ(result.buffers->first.at("calls").ToDoubles(), Doubles{2});
  EXPECT_EQ(session.Check(ids, result, 0).value().failure, "");
  result.buffers->second.at("calls").data<float>()[0] = 4;
  EXPECT_TRUE(session.Check(ids, result, 0)
                  .value()
                  .failure.starts_with("buffer 'calls' is off by 1 "));
  EXPECT_EQ(Output(session, {0, 1}), (Doubles{4, 8}));
}

class CountingPool : public WorkerPool {
 public:
  CountingPool(std::unique_ptr<WorkerPool> pool, int& calls)
      : pool_(std::move(pool)), calls_(calls) {}

  absl::StatusOr<std::string> Call(std::string_view request) override {
    ++calls_;
    return pool_->Call(request);
  }

 private:
  std::unique_ptr<WorkerPool> pool_;
  int& calls_;
};

TEST(SessionTest, RanksGoOnThroughSegmentsThatTheyHave) {
  int calls = 0;
  Session session(
      Counter(/*selects=*/true), TwoRanks(),
      [&](const WorkerPoolOptions& options)
          -> absl::StatusOr<std::unique_ptr<WorkerPool>> {
        REGATTA_ASSIGN_OR_RETURN(auto pool, StartRankServers(options));
        return std::make_unique<CountingPool>(std::move(pool), calls);
      });
  EXPECT_EQ(Output(session, {3, 0, 2, 1}, /*steps=*/2), (Doubles{8, 6}));
  EXPECT_EQ(Output(session, {0, 0, 0, 3}), Doubles{12});
  calls = 0;
  EXPECT_EQ(Output(session, {2, 2, 0, 0}), (Doubles{12, 12}));
  EXPECT_EQ(Output(session, {2, 0, 0, 0}), Doubles{15});
  EXPECT_EQ(calls, 2);

  const std::vector<Tensor> ids = Ids({3, 3, 3, 0});
  ASSERT_OK_AND_ASSIGN(const RunResult result,
                       session.Run(ids, {.return_buffers = true}));
  EXPECT_EQ(result.outputs[0].tensor.ToDoubles(), (Doubles{24, 24, 24}));
  EXPECT_EQ(session.Check(ids, result, 0).value().failure, "");
  EXPECT_EQ(session.SegmentsOf(result).value().size(), 2);
}

constexpr int kWidth = 256;
constexpr int64_t kLayerBytes = int64_t{kWidth} * kWidth * sizeof(float);

// Each of four layers doubles a row's elements and moves them on by one place.
LoadedModel Rotations() {
  ModelWriter model(DataType::kFloat32, {-1, kWidth});
  Tensor weight = Tensor::Full({DataType::kFloat32, {kWidth, kWidth}}, 0);
  for (int i = 0; i < kWidth; ++i) {
    weight.data<float>()[i * kWidth + (i + 1) % kWidth] = 2;
  }
  std::string in = "x";
  for (const std::string out : {"a", "b", "c", "y"}) {
    model.Weight("w" + out, weight);
    model.Op("matmul_v2", {{"X", {in}}, {"Y", {"w" + out}}}, {"Out", {out}});
    in = out;
  }
  return model.Finish();
}

TEST(SessionTest, AModelTooLargeForOneRankRunsAsAPipeline) {
  SessionOptions options = TwoRanks();
  options.plan.memory_limit = 3 * kLayerBytes;
  EXPECT_TRUE(absl::IsResourceExhausted(
      Session(Rotations(), options).Compile({{"x", {4, kWidth}}}).status()));

  options.plan.request.stage_axis = "x";
  options.plan.request.microbatches = 2;
  Session session(Rotations(), options);
  for (const int rows : {4, 6}) {
    Doubles x(rows * kWidth);
    Doubles y(x.size());
    for (int i = 0; i < std::ssize(x); ++i) {
      x[i] = i;
      y[i / kWidth * kWidth + (i + 4) % kWidth] = 16 * i;
    }
    const std::vector<Tensor> inputs = {
        Tensor::FromDoubles({DataType::kFloat32, {rows, kWidth}}, x)};
    ASSERT_OK_AND_ASSIGN(RunResult result, session.Run(inputs));
    EXPECT_EQ(result.outputs[0].tensor.ToDoubles(), y);
    ASSERT_EQ(result.ranks.size(), 2);
    for (const RankReport& rank : result.ranks) {
      EXPECT_EQ(rank.parameter_bytes, 2 * kLayerBytes);
    }
    EXPECT_EQ(session.Check(inputs, result, 0).value().failure, "");
    result.outputs[0].tensor.data<float>()[0] += 1;
    EXPECT_NE(
        session.Check(inputs, result, 0).value().failure.find("all agree"),
        std::string::npos);
  }
}

}  // namespace
}  // namespace regatta

int main(int argc, char** argv) {
  if (regatta::IsWorker()) {
    return regatta::WorkerMain(argc, argv, regatta::NewRankServer());
  }
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
