#include "ir/analysis/liveness.h"

#include <vector>

#include "framework/base/shape.h"
#include "gtest/gtest.h"
#include "ir/core/function.h"

namespace regatta::ir {
namespace {

TEST(LivenessTest, SpansFromDefinitionToLastUse) {
  const TensorType type;
  Function function;
  const ValueId x = function.AddValue(type);
  const ValueId unread_input = function.AddValue(type);
  function.inputs = {{"x", x}, {"unread", unread_input}};
  const ValueIds pair =
      function.AddOp({.type = "pair", .inputs = {x}}, {type, type});
  const ValueId y =
      function.AddOp({.type = "neg", .inputs = {pair[0]}}, {type})[0];
  const ValueId z =
      function.AddOp({.type = "add", .inputs = {y, pair[0]}}, {type})[0];
  function.outputs = {{"y", y}, {"z", z}};

  const std::vector<LiveRange> expected = {{-1, 0}, {-1, -1}, {0, 2},
                                           {0, 0},  {1, 3},   {2, 3}};
  EXPECT_EQ(ComputeLiveness(function), expected);
}

}  // namespace
}  // namespace regatta::ir
