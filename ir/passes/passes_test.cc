#include <memory>
#include <set>
#include <string>

#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ir/passes/pass_manager.h"
#include "ir/passes/print.h"
#include "ir/testing/fingerprint.h"

namespace regatta::ir {
namespace {

Function Transposing(const std::string& input_name = "x",
                     int spare_values = 0) {
  Function function;
  function.values.resize(spare_values);
  const ValueId x = function.AddValue({DataType::kFloat32, {2, 3}});
  function.inputs = {{input_name, x}};
  const ValueIds y =
      function.AddOp({.type = "transpose",
                      .inputs = {x},
                      .attrs = {{"perm", Ints{1, 0}}},
                      .origin = std::make_shared<Origin>("transpose2", "x_t")},
                     {{DataType::kFloat32, {3, 2}}});
  function.outputs = {{"y", y[0]}};
  return function;
}

TEST(PassManagerTest, RunsInOrderUntilAnError) {
  const auto rename = [](Function& function) {
    function.outputs[0].name += "'";
    return absl::OkStatus();
  };
  PassManager passes;
  passes.Add("first", rename)
      .Add("second", rename)
      .Add("third", [](Function&) { return absl::NotFoundError("no luck"); })
      .Add("fourth", rename);
  Function function = Transposing();
  std::string log;
  const absl::Status status =
      passes.Run(function, [&](std::string_view pass, const Function& after) {
        log.append(pass).append(" " + after.outputs[0].name + " ");
      });
  EXPECT_EQ(status, absl::NotFoundError("third: no luck"));
  EXPECT_EQ(log, "first y' second y'' ");
}

TEST(PrintTest, WritesText) {
  Function function = Transposing("a\nb");
  function.ops[0].regions = {std::make_shared<Function>(Function())};
  EXPECT_EQ(ToText(function), R"(input "a\nb" %0: float32[2x3]
%1: float32[3x2] = transpose(%0; perm=[1,0])  // transpose2 "x_t"
{
}
output "y" %1
)");
}

TEST(PrintTest, NamesStayTextInDot) {
  EXPECT_EQ(ToDot(Transposing(R"("];\N&lt;)")), R"(digraph {
  n0 [shape=ellipse, label="\"\\\"];\\\\N&amp;lt;\""];
  n1 [shape=box, label="transpose\nperm=[1,0]\ntranspose2 \"x_t\""];
  n0 -> n1 [label="float32[2x3]"];
  n2 [shape=ellipse, label="\"y\""];
  n1 -> n2 [label="float32[3x2]"];
}
)");
}

TEST(FingerprintTest, IsFnv1aOfTheEncoding) {
  // Four counts of zero, in eight bytes each.
  uint64_t expected = 14695981039346656037U;
  for (int byte = 0; byte < 32; ++byte) expected *= 1099511628211U;
  EXPECT_EQ(Fingerprint(Function()), expected);
}

TEST(FingerprintTest, IgnoresIdsOriginsAndActivations) {
  Function other = Transposing("x", 5);
  other.ops[0].origin = nullptr;
  other.activations = other.outputs;
  EXPECT_EQ(Fingerprint(other), Fingerprint(Transposing()));
}

TEST(FingerprintTest, NoticesEverythingElse) {
  using Change = void (*)(Function&);
  constexpr Change kChanges[] = {
      [](Function&) {},
      [](Function& f) { f.inputs[0].name = "z"; },
      [](Function& f) { f.inputs.swap(f.parameters); },
      [](Function& f) { f.values[0].shape[0] = 7; },
      [](Function& f) { f.values[1].dtype = DataType::kInt32; },
      [](Function& f) { f.ops[0].type = "reshape"; },
      [](Function& f) { f.ops[0].inputs.push_back(0); },
      [](Function& f) { f.ops[0].attrs.Set("perm", Ints{0, 1}); },
      [](Function& f) { f.ops[0].attrs.Set("perm", 0); },
      [](Function& f) { f.ops[0].attrs.Set("perm", 0.0); },
      [](Function& f) { f.ops[0].attrs.Set("perm", Tensor::Full({}, 1)); },
      [](Function& f) { f.ops[0].attrs.Set("perm", Tensor::Full({}, 2)); },
      [](Function& f) { f.ops[0].regions = {std::make_shared<Function>()}; },
      [](Function& f) { f.outputs[0].value = 0; },
  };
  std::set<uint64_t> fingerprints;
  for (Change change : kChanges) {
    Function function = Transposing();
    change(function);
    fingerprints.insert(Fingerprint(function));
  }
  EXPECT_EQ(fingerprints.size(), std::size(kChanges));
}

}  // namespace
}  // namespace regatta::ir
