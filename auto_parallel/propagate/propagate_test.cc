#include "auto_parallel/propagate/propagate.h"

#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "auto_parallel/layout/layout_text.h"
#include "auto_parallel/propagate/pins.h"
#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/passes/builder.h"

namespace regatta {
namespace {

// x -> fused projection -> the middle third, by heads -> softmax -> projection.
class PropagateTest : public testing::Test {
 protected:
  PropagateTest() {
    ops::Builder builder(function_);
    const auto emit = [&](const char* name, const char* type,
                          const ir::ValueIds& inputs,
                          const ir::Attrs& attrs = {}) {
      values_[name] = builder.Emit(type, inputs, attrs);
      function_.activations.push_back({name, values_[name]});
      return values_[name];
    };
    const auto x = Source("x", {6, 8}, function_.inputs);
    const auto qkv = Source("qkv.w", {8, 72}, function_.parameters);
    const auto bias = Source("qkv.b", {72}, function_.parameters);
    const auto proj = Source("proj.w", {24, 8}, function_.parameters);
    auto y = emit("fused", "add", {emit("product", "matmul", {x, qkv}), bias});
    y = emit("key", "slice", {y},
             {{"starts", Ints{0, 24}},
              {"sizes", Ints{6, 24}},
              {"steps", Ints{1, 1}}});
    y = emit("heads", "reshape", {y}, {{"shape", Ints{6, 4, 6}}});
    y = emit("soft", "softmax", {y}, {{"axis", 2}});
    y = emit("merged", "reshape", {y}, {{"shape", Ints{6, 24}}});
    y = emit("out", "tanh", {emit("projected", "matmul", {y, proj})});
    function_.outputs.push_back({"out", y});
    EXPECT_OK(builder.status());
  }

  ir::ValueId Source(const char* name, const Shape& shape,
                     std::vector<ir::Binding>& bindings) {
    values_[name] = function_.AddValue({DataType::kFloat32, shape});
    return bindings.emplace_back(name, values_[name]).value;
  }

  absl::StatusOr<Plan> PlanFor(std::string_view mesh_text,
                               std::string_view pins_text) {
    REGATTA_ASSIGN_OR_RETURN(const auto mesh, ProcessMesh::Parse(mesh_text));
    REGATTA_ASSIGN_OR_RETURN(const auto pins, ParsePins(pins_text));
    REGATTA_ASSIGN_OR_RETURN(const auto pinned,
                             ResolvePins(pins, function_, mesh));
    return Propagate(function_, mesh, pinned);
  }

  std::string Layouts(std::string_view mesh, std::string_view pins,
                      const std::vector<std::string>& names) {
    const Plan plan = PlanFor(mesh, pins).value();
    std::string text;
    for (const std::string& name : names) {
      absl::StrAppend(
          &text, text.empty() ? "" : " ",
          LayoutToString(plan.LayoutOf(values_.at(name)), plan.mesh));
    }
    return text;
  }

  ir::Function function_;
  std::map<std::string, ir::ValueId> values_;
};

TEST_F(PropagateTest, SplitsTheBatchWithoutPins) {
  EXPECT_EQ(Layouts("2x2", "", {"x", "qkv.w", "heads", "out"}),
            "[x*y,_] [_,_] [x*y,_,_] [x*y,_]");
  // Six rows are already one to a device.
  EXPECT_EQ(Layouts("6x2", "", {"x"}), "[x,_]");
}

TEST_F(PropagateTest, AxesThatNoWeightPinNamesSplitTheBatch) {
  EXPECT_EQ(Layouts("2x2", "proj.w=[y,_]", {"x", "projected"}),
            "[x,_] [x,_]+y");
  EXPECT_EQ(Layouts("2x2", "proj.w=[y,_];x=[_,_]", {"projected"}), "[_,_]+y");
}

TEST_F(PropagateTest, FusedWeightSplitsByHeads) {
  const std::vector<std::string> names = {"qkv.w", "qkv.b", "soft", "proj.w"};
  EXPECT_EQ(Layouts("2", "qkv.w=[_,x];proj.w=[x,_]", names),
            "[_,(3,24:x)] [(3,24:x)] [_,x,_] [x,_]");
  EXPECT_EQ(Layouts("3", "qkv.w=[_,x];proj.w=[x,_]", names),
            "[_,(3,4:x,6)] [(3,4:x,6)] [_,x,_] [(4:x,6),_]");
}

TEST_F(PropagateTest, OnePinReachesForwardsAndBackwards) {
  for (const char* pin : {"qkv.w=[_,x]", "proj.w=[x,_]"}) {
    EXPECT_EQ(Layouts("2", pin, {"qkv.w", "proj.w", "out"}),
              "[_,(3,24:x)] [x,_] [_,_]");
  }
}

TEST_F(PropagateTest, PinHoldsEvenWhereTheOpCannotGiveIt) {
  EXPECT_EQ(Layouts("2", "soft=[_,_,x]", {"heads", "soft"}), "[_,_,_] [_,_,x]");
}

TEST_F(PropagateTest, AnEmptyTensorDoesNotRelateWhatItIsJoinedTo) {
  const ir::ValueId empty = Source("empty", {0}, function_.inputs);
  const ir::ValueId five = Source("five", {5}, function_.inputs);
  const ir::ValueId seven = Source("seven", {7}, function_.inputs);
  for (const ir::ValueId other : {five, seven}) {
    function_.AddOp({"concat", {empty, other}, {}, {{"axis", 0}}},
                    function_.TypesOf({other}));
  }
  ASSERT_OK_AND_ASSIGN(const Plan plan, PlanFor("2", "five=[x]"));
  EXPECT_EQ(plan.LayoutOf(five), ParseLayout("[x]", {5}, plan.mesh).value());
}

TEST_F(PropagateTest, LaterPinsOverrideEarlierOnes) {
  EXPECT_EQ(Layouts("2", " *.w = [x,_] ;\r\nqkv.w=[_,_];", {"qkv.w", "proj.w"}),
            "[_,_] [x,_]");
}

TEST_F(PropagateTest, BadPinsNameTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"[x,_]", "is not a pin"},
      {"x=[x,_],out=[x,_]", "with ';'"},
      {"nothing*=[x]", "'nothing*' matches no"},
      {"QKV.W=[_,x]", "did you mean 'qkv.w'?"},
      {"qkv.*=[_,x]", "pin on 'qkv.b'"},
      {"x=[_,_]+x", "cannot be partial"},
  };
  for (const auto& [pins, cause] : cases) {
    EXPECT_TRUE(FailsWith(PlanFor("2", pins), cause));
  }
}

}  // namespace
}  // namespace regatta
