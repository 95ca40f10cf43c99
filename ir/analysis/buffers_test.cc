#include "ir/analysis/buffers.h"

#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "ir/core/function.h"

namespace regatta::ir {
namespace {

const MemoryUse kInPlace{.may_overwrite = {{0, 0}}};
const MemoryUse kAlias{MemoryUse::Kind::kAlias};

class BuffersTest : public testing::Test {
 protected:
  ValueId Input() {
    function_.inputs.push_back({"", function_.AddValue(type_)});
    return function_.inputs.back().value;
  }
  ValueId Apply(ValueIds operands, const MemoryUse& use) {
    uses_.push_back(use);
    return function_.AddOp({"any", std::move(operands)}, {type_})[0];
  }
  BufferAssignment Assign(const ValueIds& outputs,
                          const CallerBuffers& caller = {}) {
    function_.outputs.clear();
    for (const ValueId value : outputs)
      function_.outputs.push_back({"", value});
    return AssignBuffers(function_, uses_, caller);
  }

  const TensorType type_{DataType::kFloat32, {16}};
  Function function_;
  std::vector<MemoryUse> uses_;
};

TEST_F(BuffersTest, AResultTakesAnOperandsBufferOnlyIfNoAliasIsReadLater) {
  const ValueId x = Input();
  const ValueId alias = Apply({x}, kAlias);
  const ValueId y = Apply({x}, kInPlace);
  EXPECT_EQ(Assign({y}).buffers.size(), 1);
  const BufferAssignment both = Assign({y, alias});
  EXPECT_EQ(both.of_value[alias], both.of_value[x]);
  EXPECT_NE(both.of_value[y], both.of_value[x]);
}

TEST_F(BuffersTest, ConstantsHaveNoBufferAndScratchLivesForOneOp) {
  const ValueId constant = Apply({}, {MemoryUse::Kind::kConstant});
  const BufferAssignment assigned =
      Assign({Apply({constant}, {.scratch_bytes = 100})});
  EXPECT_EQ(assigned.of_value[constant], -1);
  const Buffer& scratch = assigned.buffers[assigned.of_scratch[1]];
  EXPECT_EQ(scratch.bytes, 100);
  EXPECT_EQ(scratch.range, (LiveRange{1, 1}));
}

TEST_F(BuffersTest, ACallersInputIsOverwrittenOnlyByItsPair) {
  const ValueId data = Input();
  const ValueId state = Input();
  const ValueId result = Apply({data}, kInPlace);
  const ValueId next = Apply({state}, kInPlace);
  const BufferAssignment paired = Assign({result, next}, {1, 1, {{0, 0}}});
  EXPECT_EQ(paired.of_value[next], paired.of_value[state]);
  EXPECT_EQ(paired.of_value[result], paired.of_value[data]);
  EXPECT_GE(paired.of_value[result], paired.caller_count);
  const BufferAssignment unpaired = Assign({result, next}, {1, 1});
  EXPECT_NE(unpaired.of_value[next], unpaired.of_value[state]);
  EXPECT_EQ(unpaired.destinations, std::vector{unpaired.of_value[next]});
}

}  // namespace
}  // namespace regatta::ir
