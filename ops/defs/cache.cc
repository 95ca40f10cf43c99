#include "ops/defs/cache.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "framework/base/status_macros.h"
#include "ops/defs/checks.h"
#include "ops/defs/core_ops.h"
#include "ops/defs/example.h"
#include "ops/defs/rows.h"
#include "ops/defs/signatures.h"

namespace regatta::ops {
namespace {

Inferred InferCacheWrite(Types inputs, const ir::Attrs& attrs) {
  REGATTA_RETURN_IF_ERROR(CheckOperandCount(inputs, 3));
  REGATTA_RETURN_IF_ERROR(CheckAttrs(attrs, {}));
  REGATTA_RETURN_IF_ERROR(
      CheckOperands({inputs[0], inputs[2]}, 2, Accepts::kFloats));
  REGATTA_RETURN_IF_ERROR(CheckDataType(inputs[1].dtype, Accepts::kIndices));
  Shape shape = inputs[0].shape;
  if (shape.size() < 2 || inputs[1].rank() != 2 ||
      inputs[1].shape[0] != shape[0]) {
    return Refuse("positions of shape ", ShapeToString(inputs[1].shape),
                  " do not fit a cache of shape ", ShapeToString(shape));
  }
  shape[1] = inputs[1].shape[1];
  REGATTA_RETURN_IF_ERROR(CheckOperandShape("the updates", inputs[2], shape));
  return OneResult(inputs[0].dtype, inputs[0].shape);
}

Signature CacheWriteSignature(const OpView& op) {
  Signature signature;
  const TensorFactors cache = AddFactors(signature, op.inputs[0].shape);
  signature.factors[1].kind = FactorKind::kWhole;
  TensorFactors updates = cache;
  updates[1] = {signature.AddFactor(op.inputs[1].shape[1], FactorKind::kWhole)};
  signature.operands = {cache, {updates[0], updates[1]}, updates};
  signature.results = {cache};
  return signature;
}

// The result may have the cache's buffer.
absl::Status EvaluateCacheWrite(const ir::Attrs&, Inputs inputs,
                                Outputs outputs) {
  Tensor& cache = outputs[0];
  const AroundAxis dims(cache.shape(), 1);
  const std::vector<int64_t> positions = inputs[1].ToInts();
  for (const int64_t position : positions) {
    if (position < 0 || position >= dims.size) {
      return Refuse("index ", position, " is out of range for an axis of size ",
                    dims.size);
    }
  }
  if (cache.bytes() != inputs[0].bytes()) CopyAll(inputs[0], cache);
  const int64_t bytes = dims.inner * SizeOf(cache.dtype());
  for (int64_t i = 0; i < std::ssize(positions); ++i) {
    const int64_t row = i / inputs[1].shape()[1];
    std::copy_n(inputs[2].bytes() + i * bytes, bytes,
                cache.bytes() + (row * dims.size + positions[i]) * bytes);
  }
  return absl::OkStatus();
}

OpExample CacheWriteExample(ExampleSource& source) {
  TensorType type{source.FloatType(), source.RandomShape(2, 4, 96)};
  const Tensor cache = source.Data(type);
  const int capacity = static_cast<int>(type.shape[1]);
  const int64_t count = type.shape[1] = source.Int(0, capacity);
  std::vector<int64_t> positions;
  for (int64_t row = 0; row < type.shape[0]; ++row) {
    const Ints order = source.Permutation(capacity);
    positions.insert(positions.end(), order.begin(), order.begin() + count);
  }
  const TensorType indices{source.IndexType(), {type.shape[0], count}};
  return {{cache, Tensor::FromInts(indices, positions), source.Data(type)}};
}

}  // namespace

std::vector<OpDef> CacheOps() {
  OpDef def{.type = std::string(kCacheWriteOp),
            .summary = "Writes each row's new tokens into a cache"};
  def.properties = {.precision = Precision::kFollows,
                    .operations = 1,
                    .failure = Failure::kIndexOutOfRange};
  def.infer = InferCacheWrite;
  def.signature = CacheWriteSignature;
  def.evaluate = EvaluateCacheWrite;
  def.example = CacheWriteExample;
  return {def};
}

}  // namespace regatta::ops
