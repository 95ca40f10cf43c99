// Files that claim more than docs/limits.md allows.

#include <filesystem>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "framework/io/file.h"
#include "framework/program_proto.h"
#include "tests/cli/fixture.h"

namespace regatta {
namespace {

using LimitsTest = InputTest;

std::string Repeated(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

std::string Pir(std::string_view ops) {
  return absl::StrCat(R"({"base_code":{"magic":"pir","version":1},)",
                      R"("program":{"regions":[{"blocks":[{"ops":[)", ops,
                      "]}]}]}}");
}

Command Running(const std::string& model) {
  return {"run", model, "--mesh=1", "--shape=x=3x2"};
}

TEST_F(LimitsTest, AHugeTensorInATinyFile) {
  const auto with_weight = [&](const std::vector<int64_t>& shape) {
    ProgramDesc program = Linear();
    program.mutable_block(0)->Var("weight")->set_shape(shape);
    return Running(PutModel("model", program));
  };
  Refuses(with_weight({2, 1L << 40}), "but the file has float32[2x3]");
  Refuses(with_weight({1L << 40, 1L << 40}), "limit of 2^48 elements");
  Refuses(with_weight(std::vector<int64_t>(17, 1)), "the limit is 16");

  // The weights' header agrees with the program: float32[2, 2^35].
  const Command agreeing = with_weight({2, 1L << 35});
  Put("model.pdiparams", std::string(16, '\0') + std::string("\x0b\0\0\0", 4) +
                             "\x08\x05\x10\x02\x10\x80\x80\x80\x80\x80\x01");
  Refuses(agreeing, "truncated: 274877906944 bytes are needed");

  const std::string model = PutModel("model");
  const std::string npy = Npy("<f4", "True", "(100000000000, 2)", "tiny");
  Refuses(
      Running(model) + Command{"--inputs", PutZip("in.npz", {{"x.npy", npy}})},
      "in.npz: input 'x': it is truncated");
  Put("data/x.npy", npy);
  Refuses({"train", model, "--mesh=1", "--steps=1", "--data", Path("data")},
          "x.npy: it is truncated");
}

TEST_F(LimitsTest, AProgramOrManifestLargerThanTheMemory) {
  const auto sparse = [&](std::string_view name, std::string_view start) {
    std::string path = Put(name, start);
    std::filesystem::resize_file(path, uintmax_t{1} << 31);
    return path;
  };
  const char* limit = "larger than the limit of 1073741824 bytes";
  Refuses({"inspect", sparse("a/m.json", R"({"base_code":)")}, limit);
  Refuses({"inspect", Path("a")}, limit);
  Refuses(Running(sparse("b.pdmodel", {"\x0a\x02\x08\0", 4})), limit);
  Refuses({"inspect", sparse("c.pdiparams", "")}, "Paddle's weights");

  sparse("run/step-00000001/manifest", "regatta checkpoint 1 ");
  const std::string rows = Npy("<f4", "False", "(1, 2)", std::string(8, 0));
  Put("data/x.npy", rows);
  Put("data/t.npy", Npy("<f4", "False", "(1, 3)", std::string(12, 0)));
  Refuses(
      {"train", PutModel("model"), "--mesh=1", "--steps=2", "--threads=1",
       "--loss=mse:y,t", "--data", Path("data"), "--checkpoint", Path("run")},
      "manifest: it is larger than the limit");
}

TEST_F(LimitsTest, WeightsThatAddUpToTooMuch) {
  ProgramDesc program = Linear();
  for (int i = 0; i < 10'000; ++i) {
    VarDesc& var = *program.mutable_block(0)->Var(absl::StrCat("w", i));
    var.set_shape({1L << 48});
    var.set_persistable(true);
  }
  Refuses({"inspect", Put("a.pdmodel", SerializeProgram(program).value())},
          "limit of 2^52 bytes");
}

TEST_F(LimitsTest, HugeConstantsInATinyFile) {
  const auto resized = [&](int times, int size) {
    ProgramDesc program = Linear();
    BlockDesc& block = *program.mutable_block(0);
    block.Var("x")->set_shape({1, 1, 2, 2});
    const OpDesc fetch = block.ops().back();
    const OpDesc feed = block.ops().front();
    block.ClearOps();
    block.AppendOp(feed);
    for (int i = 0; i < times; ++i) {
      OpDesc& op = *block.AppendOp(OpDesc("nearest_interp_v2"));
      op.SetInput("X", {i == 0 ? "x" : "y"});
      op.SetOutput("Out", {"y"});
      op.SetAttr("out_h", size - i);
      op.SetAttr("out_w", 2);
    }
    block.AppendOp(fetch);
    return Command{"run", PutModel("model", program), "--mesh=1"};
  };
  Refuses(resized(2, std::numeric_limits<int>::max()), "out of range");
  Refuses(resized(100, 1 << 24), "constants have more than the limit");
}

TEST_F(LimitsTest, ALargeVarThatIsWrittenOften) {
  ProgramDesc program = Linear();
  BlockDesc& block = *program.mutable_block(0);
  block.Var("wide")->set_shape(std::vector<int64_t>(200'000, 1));
  for (int i = 0; i < 2000; ++i) {
    block.AppendOp(OpDesc("unused"))->SetOutput("Out", {"wide"});
  }
  block.mutable_op(1)->set_type("warp");
  Refuses(Running(PutModel("model", program)), "warp");
}

TEST_F(LimitsTest, CyclesOfOpsAndOfBlocks) {
  ProgramDesc reads_itself = Linear();
  reads_itself.mutable_block(0)->mutable_op(1)->SetInput("X", {"y"});
  Refuses(Running(PutModel("model", reads_itself)), "var 'y' has no value");
  Refuses({"inspect", Put("a.json", Pir(R"({"#":"1.relu","A":[],"I":[{"%":1}],)"
                                        R"("O":[{"%":1}]})"))},
          "operand 0 is not defined before it");

  ProgramDesc own_parent = Linear();
  own_parent.AppendBlock(own_parent.block(0))->set_parent_index(1);
  Refuses(Running(PutModel("model", own_parent)), "it is its own parent");

  ProgramDesc runs_itself = Linear();
  runs_itself.mutable_block(0)->mutable_op(1)->SetAttr("sub_block",
                                                       BlockRef{0});
  Refuses(Running(PutModel("model", runs_itself)), "is not a later block");
}

TEST_F(LimitsTest, DeepNesting) {
  ProgramDesc program = Linear();
  for (int i = 0; i < 1000; ++i) program.AppendBlock(program.block(i));
  Refuses(Running(PutModel("model", program)), "deeper than the limit of 32");

  const std::string model = PutModel("model");
  for (const char* level : {"[", R"({"a":)"}) {
    const std::string deep =
        Put("deep.json", R"({"version":1,"a":)" + Repeated(level, 1'000'000));
    Refuses({"inspect", deep}, "deeper than the limit of 256");
    Refuses(Running(model) + Command{"--plan", deep}, "not a plan");
  }
  const std::string deep = R"({"version":1,"a":)" + Repeated("[", 500'000);
  Refuses(Running(model) + Command{"--cluster", Put("deep.json", deep)},
          "not a cluster");
}

TEST_F(LimitsTest, TooManyOpsOrItems) {
  // One block of 2^21 bytes, which are empty ops.
  Refuses({"inspect", Put("a.pdmodel", "\x0a\x80\x80\x80\x01" +
                                           Repeated({"\x22\0", 2}, 1 << 20))},
          "1048576 ops; the limit is 1000000");
  const Command run = Running(PutModel("model"));
  const std::string plan = absl::StrCat(R"({"version":2,"mesh":"1","ops":[)",
                                        Repeated("{},", 8'000'000), "{}]}");
  Refuses(run + Command{"--plan", Put("plan.json", plan)},
          "more items than the limit");
  Refuses(run + Command{"--plan=/dev/zero"}, "larger than the limit");
  Refuses(run + Command{"--cluster=/dev/zero"}, "larger than the limit");
  Refuses(run + Command{"--shard=x=[" + Repeated("x*", 9999) + "x,_]"},
          "longer than the limit of 4096");
  Refuses({"run", run[1], "--mesh=65536x65536"}, "at most 1048576 devices");
}

TEST_F(LimitsTest, AZipBomb) {
  const std::string model = PutModel("model");
  const auto bomb = [&](int mebibytes) {
    const std::string shape = absl::StrCat("(", mebibytes << 18, ", 2)");
    // Zeros would be a mask, which the model takes.
    const std::string pixels(size_t{1} * mebibytes << 20, '\2');
    return PutZip("bomb.npz", {{"x.npy", Npy("<u2", "False", shape, pixels)}},
                  true);
  };
  const std::string large = bomb(129);
  Refuses(Running(model) + Command{"--inputs", large}, "would unpack to more");
  Refuses({"train", model, "--mesh=1", "--steps=1", "--data", large},
          "would unpack to more");
  // Of what is allowed, this takes the most memory.
  Refuses(Running(model) + Command{"--inputs", bomb(127)},
          "its dtype is uint16, but it must be float32");
}

TEST_F(LimitsTest, ANameStaysInTheModelsFolder) {
  PutModel("secret");
  for (const std::string& name :
       {std::string("../secret.pdiparams"), Path("secret.pdiparams"),
        std::string("inner/../../secret.pdiparams")}) {
    ProgramDesc program = Linear(name);
    Put("model/inner/file", "");
    const std::string alone =
        Put("model/__model__", SerializeProgram(program).value());
    Refuses(Running(alone), "its weights are missing");

    // A weight that is there makes it one file for each.
    VarDesc& other = *program.mutable_block(0)->Var("!first");
    other.set_shape({2, 3});
    other.set_persistable(true);
    Put("model/!first", ReadFile(Path("secret.pdiparams")).value());
    Refuses(Running(Put("model/__model__", SerializeProgram(program).value())),
            "leads outside the model's folder");
  }
}

}  // namespace
}  // namespace regatta
