#include "ops/decode/decode_step.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "framework/testing/status_checks.h"
#include "gtest/gtest.h"
#include "ops/decode/length_check.h"
#include "ops/defs/attention.h"
#include "ops/defs/example.h"
#include "ops/passes/builder.h"
#include "ops/passes/evaluate.h"

namespace regatta::ops {
namespace {

using ir::ValueId;

constexpr int64_t kWidth = 4;
constexpr int64_t kVocabulary = 7;

// A decoder of two layers, each of which is the test's own.
class Decoder {
 public:
  using Layer = std::function<ValueId(Decoder&, ValueId)>;

  Decoder(int64_t rows, int64_t length, const Layer& layer)
      : rows(rows),
        length(length),
        ids(function.AddValue({DataType::kInt64, {rows, length}})) {
    function.inputs = {{"ids", ids}};
    ValueId x =
        Op("gather", {Weight({kVocabulary, kWidth}), ids}, {{"axis", 0}});
    for (int i = 0; i < 2; ++i) x = Op("add", {x, layer(*this, x)});
    function.outputs = {
        {"logits", Op("matmul", {x, Weight({kWidth, kVocabulary})})}};
    EXPECT_OK(builder.status());
  }

  ValueId Op(const std::string& type, const std::vector<ValueId>& operands,
             const ir::Attrs& attrs = {}) {
    builder.SetOrigin(std::make_shared<ir::Origin>(
        ir::Origin{type, type + "_" + std::to_string(ops_++)}));
    return builder.Emit(type, operands, attrs);
  }
  ValueId Reshape(ValueId x, const Shape& shape) {
    return Op("reshape", {x}, {{"shape", shape}});
  }
  ValueId Transpose(ValueId x, const Ints& perm) {
    return Op("transpose", {x}, {{"perm", perm}});
  }

  ValueId Weight(const Shape& shape) {
    const std::string name = std::to_string(weights.size());
    weights[name] = source_.Data({DataType::kFloat32, shape}, -1, 1);
    function.parameters.push_back(
        {name, function.AddValue(weights[name].type())});
    return function.parameters.back().value;
  }

  ValueId Positions() {
    std::vector<int64_t> all(length);
    std::iota(all.begin(), all.end(), 0);
    return builder.IntVector(all);
  }

  // Two heads over `x`, which is [B,T,W].
  ValueId Attend(ValueId x, ir::Attrs attrs = {{"causal", true}},
                 AttentionOperands<ValueId> operands = {}) {
    for (auto* operand : {&operands.q, &operands.k, &operands.v}) {
      *operand = Reshape(Op("matmul", {x, Weight({kWidth, kWidth})}),
                         {rows, length, 2, kWidth / 2});
    }
    return Reshape(Attention(operands, std::move(attrs)),
                   {rows, length, kWidth});
  }
  ValueId Attention(const AttentionOperands<ValueId>& operands,
                    ir::Attrs attrs) {
    attrs.Set("scale", 0.5);
    const std::vector<ValueId> inputs = operands.Pack(attrs);
    return Op(std::string(kAttentionOp), inputs, attrs);
  }

  int64_t rows;
  int64_t length;
  ir::Function function;
  Builder builder{function};
  ValueId ids;
  std::map<std::string, Tensor> weights;

 private:
  ExampleSource source_{1};
  int ops_ = 0;
};

// Zeros stand for what `state` lacks.
std::vector<Tensor> StateOf(const ir::Function& function,
                            const std::map<std::string, Tensor>& state) {
  std::vector<Tensor> parameters;
  for (const auto& [name, value] : function.parameters) {
    parameters.push_back(state.contains(name)
                             ? state.at(name)
                             : Tensor::Full(function.TypeOf(value), 0));
  }
  return parameters;
}

std::vector<Tensor> Evaluated(const ir::Function& function,
                              const std::vector<Tensor>& inputs,
                              const std::map<std::string, Tensor>& state) {
  return Evaluate(function, inputs, StateOf(function, state)).value();
}

// Row r reads 1 + r % 3 tokens of a first chunk, and the others one by one.
void ExpectStepsGiveTheLogits(int64_t rows, const Decoder::Layer& layer) {
  constexpr int64_t kLength = 6;
  constexpr int64_t kChunk = 3;
  const Decoder decoder(rows, kLength, layer);
  const Tensor ids = ExampleSource(2).Data({DataType::kInt64, {rows, kLength}},
                                           0, kVocabulary - 1);
  const std::vector<int64_t> tokens = ids.ToInts();
  const std::vector<double> wanted =
      Evaluated(decoder.function, {ids}, decoder.weights)[0].ToDoubles();

  std::map<std::string, Tensor> state = decoder.weights;
  std::vector<int64_t> next(rows);
  for (const int64_t count : Ints{kChunk, 1, 1, 1}) {
    ASSERT_OK_AND_ASSIGN(const ir::Module step,
                         DeriveDecodeStep(decoder.function, count));
    std::vector<int64_t> read;
    std::vector<int64_t> positions;
    std::vector<int64_t> last;
    for (int64_t row = 0; row < rows; ++row) {
      last.push_back(std::min(row % kChunk, count - 1));
      for (int64_t i = 0; i < count; ++i) {
        positions.push_back(next[row] + i);
        read.push_back(i > last[row] ? 0
                                     : tokens[row * kLength + next[row] + i]);
      }
      next[row] += last[row] + 1;
    }
    const TensorType type{DataType::kInt64, {rows, count}};
    const std::vector<Tensor> outputs = Evaluated(
        step.function,
        {Tensor::FromInts(type, read), Tensor::FromInts(type, positions),
         Tensor::FromInts({DataType::kInt64, {rows, 1}}, last)},
        state);
    for (size_t i = 1; i < outputs.size(); ++i) {
      state[step.function.outputs[i].name] = outputs[i];
    }
    ASSERT_EQ(outputs[0].shape(), (Shape{rows, 1, kVocabulary}));
    const std::vector<double> logits = outputs[0].ToDoubles();
    for (int64_t i = 0; i < rows * kVocabulary; ++i) {
      const int64_t row = i / kVocabulary;
      const int64_t place = row * kLength + next[row] - 1;
      ASSERT_NEAR(logits[i], wanted[place * kVocabulary + i % kVocabulary],
                  1e-4)
          << rows << " rows, row " << row << ", position " << next[row] - 1;
    }
  }
}

void ExpectStepsGiveTheLogits(const Decoder::Layer& layer) {
  // As many rows as positions must not confuse the two.
  for (const int64_t rows : {1, 2, 6}) ExpectStepsGiveTheLogits(rows, layer);
}

void ExpectRefused(const Decoder::Layer& layer, const std::string& text) {
  const absl::Status status =
      DeriveDecodeStep(Decoder(2, 6, layer).function, 1).status();
  EXPECT_NE(status.message().find(text), std::string::npos) << status;
}

TEST(DecodeStepTest, CausalAttentionWithAndWithoutAWindow) {
  for (const int window : {0, 2}) {
    ExpectStepsGiveTheLogits([&](Decoder& d, ValueId x) {
      return d.Attend(x, {{"causal", true}, {"window", window}});
    });
  }
}

TEST(DecodeStepTest, LearnedPositions) {
  ExpectStepsGiveTheLogits([](Decoder& d, ValueId x) {
    return d.Attend(d.Op("add", {x, d.Weight({d.length, kWidth})}));
  });
  ExpectStepsGiveTheLogits([](Decoder& d, ValueId x) {
    const ValueId each = d.Op("broadcast", {d.Positions()},
                              {{"shape", Shape{d.rows, d.length}}});
    const ValueId rows =
        d.Op("gather", {d.Weight({9, kWidth}), each}, {{"axis", 0}});
    return d.Attend(d.Op("add", {x, rows}));
  });
}

TEST(DecodeStepTest, ComputedPositionsAfterTheLastAttention) {
  ExpectStepsGiveTheLogits([](Decoder& d, ValueId x) {
    const ValueId column = d.Reshape(
        d.Op("cast", {d.Positions()}, {{"dtype", DataType::kFloat32}}),
        {d.length, 1});
    const ValueId angles = d.Op("mul", {column, d.Weight({kWidth})});
    return d.Op("mul", {d.Attend(x), d.Op("cos", {angles})});
  });
}

TEST(DecodeStepTest, WeightsThatAreRepeatedForEachRow) {
  // As `transformers` computes rotary angles.
  ExpectStepsGiveTheLogits([](Decoder& d, ValueId x) {
    const auto for_rows = [&](ValueId matrix, int64_t rows, int64_t columns) {
      return d.Op("broadcast", {d.Reshape(matrix, {rows, columns})},
                  {{"shape", Shape{d.rows, rows, columns}}});
    };
    const ValueId positions =
        d.Op("cast", {d.Positions()}, {{"dtype", DataType::kFloat32}});
    const ValueId angles =
        d.Op("matmul", {for_rows(d.Weight({kWidth}), kWidth, 1),
                        for_rows(positions, 1, d.length)});
    return d.Attend(d.Op("mul", {x, d.Transpose(angles, {0, 2, 1})}));
  });
  ExpectStepsGiveTheLogits([](Decoder& d, ValueId x) {
    const ValueId tables = d.Op("broadcast", {d.Weight({9, kWidth})},
                                {{"shape", Shape{d.rows, 9, kWidth}}});
    const ValueId used = d.Op("slice", {tables},
                              {{"starts", Ints{0, 2, 0}},
                               {"sizes", Ints{d.rows, d.length, kWidth}},
                               {"steps", Ints{1, 1, 1}}});
    return d.Attend(d.Op("add", {x, used}));
  });
}

TEST(DecodeStepTest, QueriesMustKeepTheirPositions) {
  // The weights are from -1 to 1.
  const auto moved_below = [](double least) {
    return [=](Decoder& d, ValueId x) {
      const ValueId moves = d.Op(
          "less", {d.Weight({1, d.length}), d.builder.ScalarLike(x, least)});
      const ValueId end = d.builder.IntScalar(DataType::kInt64, 99);
      return d.Attend(
          x, {{"causal", true}},
          {.query_positions = d.Op("select", {moves, end, d.Positions()})});
    };
  };
  ExpectStepsGiveTheLogits(moved_below(-2));

  const Decoder decoder(1, 6, moved_below(2));
  ASSERT_OK_AND_ASSIGN(const ir::Module step,
                       DeriveDecodeStep(decoder.function, 1));
  const Tensor zero = Tensor::Full({DataType::kInt64, {1, 1}}, 0);
  EXPECT_FALSE(
      Evaluate(step.function, {zero, zero, zero}, StateOf(step.function, {}))
          .ok());
  ExpectRefused(
      [](Decoder& d, ValueId x) {
        const ValueId moved = d.builder.IntVector({99, 1, 2, 3, 4, 5});
        return d.Attend(x, {{"causal", true}},
                        {.query_positions = d.Reshape(moved, {1, 6})});
      },
      "not always causal");
}

TEST(DecodeStepTest, TokensFlattenedAndPositionsFirst) {
  ExpectStepsGiveTheLogits([](Decoder& d, ValueId x) {
    x = d.Transpose(x, {1, 0, 2});
    x = d.Op("add", {x, d.Weight({d.length, 1, kWidth})});
    x = d.Op("matmul", {d.Reshape(x, {d.length * d.rows, kWidth}),
                        d.Weight({kWidth, kWidth})});
    return d.Attend(
        d.Transpose(d.Reshape(x, {d.length, d.rows, kWidth}), {1, 0, 2}));
  });
}

TEST(DecodeStepTest, HeadsInTheBatch) {
  ExpectStepsGiveTheLogits([](Decoder& d, ValueId x) {
    x = d.Transpose(d.Reshape(x, {d.rows, d.length, 2, 2}), {0, 2, 1, 3});
    x = d.Reshape(x, {d.rows * 2, d.length, 1, 2});
    x = d.Attention({.q = x, .k = x, .v = x}, {{"causal", true}});
    x = d.Transpose(d.Reshape(x, {d.rows, 2, d.length, 2}), {0, 2, 1, 3});
    return d.Reshape(x, {d.rows, d.length, kWidth});
  });
}

TEST(DecodeStepTest, ABiasForEachPairOfPositions) {
  ExpectStepsGiveTheLogits([](Decoder& d, ValueId x) {
    return d.Attend(x, {{"causal", true}},
                    {.bias = d.Weight({1, 2, d.length, d.length})});
  });
}

TEST(DecodeStepTest, AMaskOfThePaddingToken) {
  ExpectStepsGiveTheLogits([](Decoder& d, ValueId x) {
    const ValueId counts =
        d.Op("less", {d.builder.IntScalar(DataType::kInt64, 1), d.ids});
    return d.Attend(x, {{"causal", true}}, {.key_mask = counts});
  });
}

TEST(DecodeStepTest, WhatMixesPositionsOrRowsIsRefusedByName) {
  ExpectRefused([](Decoder& d, ValueId x) { return d.Attend(x, {}); },
                "its attention is not causal");
  for (const int axis : {0, 1}) {
    ExpectRefused(
        [&](Decoder& d, ValueId x) {
          return d.Op("softmax", {x}, {{"axis", axis}});
        },
        "softmax 'softmax_1': it mixes positions or rows");
  }
  ExpectRefused(
      [](Decoder& d, ValueId x) {
        return d.Op("matmul", {d.Weight({d.length, d.length}), x});
      },
      "matmul 'matmul_1': it mixes");
  ExpectRefused(
      [](Decoder& d, ValueId x) {
        const ValueId scores = d.Op("matmul", {x, d.Transpose(x, {0, 2, 1})});
        return d.Op("matmul", {scores, x});
      },
      "matmul 'matmul_2': it mixes");
  ExpectRefused(
      [](Decoder& d, ValueId x) {
        return d.Op("add", {x, d.Weight({d.rows, d.length, 1})});
      },
      "treats the rows of the batch differently");
  ExpectRefused(
      [](Decoder& d, ValueId) {
        return d.Op("gather", {d.Weight({5, kWidth}), d.Positions()},
                    {{"axis", 0}});
      },
      "its table has 5 rows, too few for 6 positions");
}

absl::Status CheckLengths(const Decoder::Layer& layer, int64_t length = 6) {
  return CheckLengthHasNoEffect(Decoder(2, 3, layer).function,
                                Decoder(2, length, layer).function);
}

void ExpectDependsOnLength(const Decoder::Layer& layer, const std::string& op,
                           int64_t length = 6) {
  const absl::Status status = CheckLengths(layer, length);
  EXPECT_TRUE(status.message().starts_with(op)) << status;
  EXPECT_NE(status.message().find("depend on the length"), std::string::npos);
}

ValueId FloatPositions(Decoder& d) {
  return d.Op("cast", {d.Positions()}, {{"dtype", DataType::kFloat32}});
}

// As many rows of a table of 6 as there are positions.
ValueId TableRows(Decoder& d, int64_t start) {
  return d.Op("slice", {d.Weight({6, kWidth})},
              {{"starts", Ints{start, 0}},
               {"sizes", Ints{d.length, kWidth}},
               {"steps", Ints{1, 1}}});
}

TEST(LengthCheckTest, ConstantsMustAgreeAtCommonPositions) {
  const auto scaled = [](bool is_relative) {
    return [=](Decoder& d, ValueId x) {
      const ValueId unit = d.builder.ScalarLike(
          x, is_relative ? static_cast<double>(d.length) : 8);
      const ValueId shares = d.Op("div", {FloatPositions(d), unit});
      const ValueId each =
          d.Op("broadcast", {shares}, {{"shape", Shape{d.rows, d.length}}});
      x = d.Op("mul", {d.Reshape(x, {d.rows * d.length, kWidth}),
                       d.Reshape(each, {d.rows * d.length, 1})});
      return d.Attend(d.Reshape(x, {d.rows, d.length, kWidth}));
    };
  };
  EXPECT_OK(CheckLengths(scaled(false)));
  ExpectDependsOnLength(scaled(true), "mul");
}

TEST(LengthCheckTest, ABiasOfBillionsOfNumbersIsComparedToo) {
  const auto biased = [](bool is_relative) {
    return [=](Decoder& d, ValueId x) {
      const ValueId keys = FloatPositions(d);
      const ValueId gaps = d.Op("sub", {keys, d.Reshape(keys, {d.length, 1})});
      const ValueId unit = d.builder.ScalarLike(
          x, is_relative ? static_cast<double>(d.length) : 8);
      const ValueId bias =
          d.Reshape(d.Op("div", {gaps, unit}), {1, 1, d.length, d.length});
      return d.Attend(x, {{"causal", true}}, {.bias = bias});
    };
  };
  EXPECT_OK(CheckLengths(biased(false), 60'000));
  ExpectDependsOnLength(biased(true), "attention", 60'000);
}

TEST(LengthCheckTest, OpsAndTheirAttributesMustBeTheSame) {
  ExpectDependsOnLength(
      [](Decoder& d, ValueId x) {
        return d.Attend(d.length > 4 ? d.Op("cos", {x}) : x);
      },
      "cos");
  ExpectDependsOnLength(
      [](Decoder& d, ValueId x) {
        return d.Attend(x, {{"causal", true}, {"window", d.length / 2}});
      },
      "attention");
}

TEST(LengthCheckTest, ATableMayOnlyBeReadFromItsStartAndRowByRow) {
  for (const int64_t length : {5, 6}) {
    EXPECT_OK(CheckLengths(
        [](Decoder& d, ValueId x) {
          return d.Attend(d.Op("add", {x, TableRows(d, 0)}));
        },
        length));
  }
  ExpectDependsOnLength(
      [](Decoder& d, ValueId x) {
        return d.Op("add", {x, TableRows(d, 6 - d.length)});
      },
      "slice", 5);
  ExpectDependsOnLength(
      [](Decoder& d, ValueId x) {
        return d.Op("add",
                    {x, d.Op("softmax", {TableRows(d, 0)}, {{"axis", 0}})});
      },
      "softmax");
  ExpectDependsOnLength(
      [](Decoder& d, ValueId x) {
        const ValueId rows = TableRows(d, 0);
        return d.Op("matmul",
                    {d.Op("matmul", {x, d.Transpose(rows, {1, 0})}), rows});
      },
      "matmul");
}

}  // namespace
}  // namespace regatta::ops
