// Common mistakes get advice of their own, and every command explains itself.

#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "framework/io/npz.h"
#include "framework/testing/status_checks.h"
#include "tests/cli/fixture.h"

namespace regatta {
namespace {

constexpr char kGpt[] = "examples/tiny_gpt";

class AdviceTest : public InputTest {
 protected:
  std::string PutArrays(const std::vector<NamedTensor>& arrays) const {
    EXPECT_OK(WriteNpz(Path("arrays.npz"), arrays));
    return Path("arrays.npz");
  }

  Command Running() const { return {"run", model_, "--mesh=1"}; }
  Command Training() const {
    return {"train", model_, "--mesh=1", "--steps=1"};
  }

  const std::string model_ = PutModel("model");
  const Tensor x_ = Tensor::Full({DataType::kFloat32, {4, 2}}, 1);
  const Tensor y_ = Tensor::Full({DataType::kFloat32, {4, 3}}, 1);
};

TEST_F(AdviceTest, AGitLfsPointerInPlaceOfAnyFile) {
  const std::string pointer =
      "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n";
  const std::string file = Put("pointer", pointer);
  const char* advice = "fetch the real file with `git lfs pull`";
  Refuses({"inspect", file}, advice);
  for (const char* flag : {"--inputs", "--plan", "--cluster"}) {
    Refuses(Running() + Command{"--shape=x=4x2", flag, file}, advice);
  }
  Refuses(Training() + Command{"--data", file}, advice);
  Put("run/step-00000001/manifest", pointer);
  Refuses(Training() + Command{"--data", PutArrays({{"x", x_}, {"t", y_}}),
                               "--loss=mse:y,t", "--checkpoint", Path("run")},
          advice);
  Put("model.pdiparams", pointer);
  Refuses({"inspect", model_}, advice);
}

TEST_F(AdviceTest, AFileOfAnotherKind) {
  Refuses({"inspect", Put("a/net.pdparams", "\x80\x04\x95")},
          "paddle.jit.save");
  Refuses({"inspect", Path("a")}, "a .pdparams is only a pickle");
  Refuses({"inspect", Path("a/net")}, "a .pdparams is only a pickle");
  Refuses({"inspect", Put("b/net.onnx", "\x08\x07\x12\x07pytorch")},
          "X2Paddle");
  Refuses({"inspect", Path("b")}, "X2Paddle");
  Refuses({"inspect", Path("model.pdiparams")}, "Paddle's weights");
  const std::string wide = Put("wide.json", {"\xff\xfe{\0}\0", 6});
  Refuses({"inspect", wide}, "save it as UTF-8");
  Refuses(Running() + Command{"--plan", wide}, "save it as UTF-8");
  Refuses(Running() + Command{"--inputs=~absent/in.npz"}, "write $HOME");
}

TEST_F(AdviceTest, AMisspeltCommandFlagOrOp) {
  Refuses({"trian"}, "did you mean 'train'?");
  Refuses({"help", "inpsect"}, "did you mean 'inspect'?");
  Refuses({"run", model_, "--mseh=2"}, "did you mean --mesh?");
  Refuses(Running() + Command{"--input", "in.npz"}, "did you mean --inputs?");
  Refuses(Running() + Command{"--nofuze"}, "did you mean --nofuse?");
  Refuses(Training() + Command{"--wieght_decay=0"},
          "did you mean --weight-decay?");
  Refuses(Running() + Command{"--shard=x=[x,", "_]"}, "with quotes");
  Refuses({"rule", "matmull", "--mesh=2", "--in=4x4;4x4"},
          "did you mean 'matmul'?");
}

TEST_F(AdviceTest, AMisspeltTensor) {
  const Command gpt = {"run", kGpt, "--mesh=2"};
  Refuses(gpt + Command{"--shard=idz=[x,_]"}, "did you mean 'ids'?");
  Refuses(gpt + Command{"--shard=*.qvk.w=[_,x]"}, ".qkv.w'?)");
  Refuses(gpt + Command{"--shape=id=8x16"}, "did you mean 'ids'?");
  Refuses(gpt + Command{"--inputs", PutArrays({{"IDs", x_}})},
          "is 'IDs' meant for it?");
  Refuses({"plan", model_, "--mesh=2", "--shape=x=4x2", "--why=wieght"},
          "did you mean 'weight'?");

  const Command train =
      Training() + Command{"--data", PutArrays({{"x", x_}, {"target", y_}})};
  Refuses(train + Command{"--loss=mse:y,targets"}, "did you mean 'target'?");
  Refuses(train + Command{"--loss=mse:Y,target"}, "did you mean 'y'?");
  Refuses(train + Command{"--loss=mse:y,target", "--frozen=wieght"},
          "did you mean 'weight'?");
}

TEST_F(AdviceTest, ANumberThatWouldChange) {
  const std::string arrays = PutArrays(
      {{"x", Tensor::Full({DataType::kFloat64, {4, 2}}, 1e300)}, {"t", y_}});
  const char* cause = "'x': it holds 1e+300, which does not fit in float32";
  Refuses(Running() + Command{"--inputs", arrays}, cause);
  Refuses(Training() + Command{"--data", arrays, "--loss=mse:y,t"}, cause);
}

TEST_F(AdviceTest, EveryCommandHasHelpWithAnExample) {
  const std::string overview = Succeeds({"--help"});
  int commands = 0;
  for (const std::string_view line : absl::StrSplit(overview, '\n')) {
    if (!line.starts_with("  ")) continue;
    const std::string name(line.substr(2, line.find(' ', 2) - 2));
    const std::string help = Succeeds({name, "--help"});
    EXPECT_TRUE(help.starts_with("Usage: regatta " + name)) << help;
    EXPECT_TRUE(absl::StrContains(
        help, absl::StrCat("For example:\n\n  regatta ", name, " ")))
        << help;
    EXPECT_TRUE(absl::StrContains(help, "--json")) << help;
    EXPECT_EQ(Succeeds({"help", name}), help);
    ++commands;
  }
  EXPECT_GE(commands, 7);
}

}  // namespace
}  // namespace regatta
