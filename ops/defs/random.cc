#include "ops/defs/random.h"

#include <utility>

#include "framework/base/status_macros.h"
#include "ops/defs/checks.h"
#include "ops/defs/core_ops.h"
#include "ops/defs/example.h"
#include "ops/defs/rows.h"
#include "ops/defs/signatures.h"

namespace regatta::ops {
namespace {

Inferred Infer(Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {{"seed"}, {"dtype"}}));
  REGATTA_ASSIGN_OR_RETURN(const DataType dtype,
                           ReadDataType(attrs, Accepts::kFloats));
  Shape shape;
  for (const TensorType& input : inputs) {
    if (input.dtype != DataType::kInt64 || input.rank() != 1) {
      return Refuse("positions must be int64 vectors, not ", input.ToString());
    }
    shape.push_back(input.shape[0]);
  }
  return OneResult(dtype, std::move(shape));
}

// Fills the dimensions that `positions` stand for, and returns the end.
template <typename T>
T* Fill(Inputs positions, uint64_t key, uint64_t counter, T* next) {
  if (positions.empty()) {
    *next = RandomUniform<T>(key, counter);
    return next + 1;
  }
  for (int64_t i = 0; i < positions[0].shape()[0]; ++i) {
    next = Fill(positions.subspan(1), key,
                counter + positions[0].data<int64_t>()[i], next);
  }
  return next;
}

OpExample Example(ExampleSource& source) {
  const Shape shape = source.RandomShape(0, 3);
  const Ints strides = RowMajorStrides(shape);
  OpExample example{
      {}, {{"seed", source.Int(0, 1000)}, {"dtype", source.FloatType()}}};
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    Tensor positions({DataType::kInt64, {shape[dim]}});
    for (int64_t i = 0; i < shape[dim]; ++i) {
      positions.data<int64_t>()[i] = i * strides[dim];
    }
    example.inputs.push_back(positions);
  }
  return example;
}

}  // namespace

// random_uniform(positions...; seed, dtype) -> dtype, a float in [0, 1)
//   Operand d is an int64 vector as long as the result's dimension d, usually
//   index * stride. Element [i,j] is a hash of the seed and of the counter
//   positions0[i] + positions1[j], so every split gives the same numbers.
std::vector<OpDef> RandomOps() {
  OpDef def{.type = "random_uniform",
            .summary = "Numbers in [0, 1) from a seed and their positions"};
  def.properties = {.operations = 16};
  def.infer = Infer;
  def.signature = [](const OpView& op) {
    Signature signature = ElementwiseSignature({}, op.outputs[0].shape);
    for (const DimFactors& dim : signature.results[0]) {
      signature.operands.push_back({dim});
    }
    return signature;
  };
  def.evaluate = [](const ir::Attrs& attrs, Inputs inputs, Outputs outputs) {
    const uint64_t key = RandomKey(attrs.Int("seed"));
    VisitFloatType(outputs[0].dtype(), [&]<typename T>(T) {
      Fill(inputs, key, 0, outputs[0].data<T>());
    });
    return absl::OkStatus();
  };
  def.example = Example;
  def.is_random = true;
  return {def};
}

}  // namespace regatta::ops
