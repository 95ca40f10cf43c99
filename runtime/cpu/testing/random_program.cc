#include "runtime/cpu/testing/random_program.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "framework/base/data_type.h"
#include "framework/base/shape.h"
#include "framework/base/tensor.h"
#include "ir/core/function.h"
#include "ops/defs/example.h"
#include "runtime/cpu/testing/test_program.h"

namespace regatta {
namespace {

using ir::ValueId;

class Generator {
 public:
  explicit Generator(uint64_t seed) : source_(seed) {}

  TestProgram Generate() && {
    Shape shape(source_.Int(0, 4));
    for (int64_t& size : shape) {
      size = source_.OneIn(40) ? 0 : source_.Pick({1, 2, 3, 4, 6, 8, 12, 19});
    }
    exact_ = {
        Data(source_.Bool() ? DataType::kFloat32 : source_.AnyType(), shape)};
    for (int64_t count = source_.Int(2, 12); count > 0;) {
      const ValueId x = source_.OneIn(3) ? Earlier() : exact_.back();
      const ValueId y = source_.Bool() ? Move(x) : Compute(x);
      if (y == ir::kNoValue) continue;
      if (Type(y).num_elements() < 100000) exact_.push_back(y);
      if (source_.OneIn(8)) program_.Output(y);
      if (source_.OneIn(8)) OutputInexact(y);
      --count;
    }
    const std::vector<int> uses = program_.function.UseCounts();
    for (ValueId value = 0; value < std::ssize(uses); ++value) {
      if (uses[value] == 0) program_.Output(value);
    }
    return std::move(program_);
  }

 private:
  TensorType Type(ValueId value) const {
    return program_.function.TypeOf(value);
  }
  ValueId Earlier() { return exact_[source_.Int(0, std::ssize(exact_) - 1)]; }

  ValueId Data(DataType dtype, const Shape& shape) {
    Tensor data = source_.Data({dtype, shape});
    if (source_.OneIn(3)) AddSpecialValues(source_, data);
    return source_.OneIn(shape.empty() ? 2 : 8)
               ? program_.Add("constant", {}, {{"value", data}})
               : program_.Input(data);
  }

  // Often an earlier value, which the op may well refuse.
  ValueId Partner(DataType dtype, Shape shape) {
    if (source_.Bool()) return Earlier();
    shape.erase(shape.begin(),
                shape.begin() + source_.Int(0, std::ssize(shape)));
    for (int64_t& size : shape) size = source_.OneIn(3) ? 1 : size;
    return Data(dtype, shape);
  }

  ValueId Compute(ValueId x) {
    const auto [dtype, shape] = Type(x);
    switch (source_.Int(0, 7)) {
      case 0:
        return program_.Add(source_.Pick({"neg", "abs", "sign", "relu", "floor",
                                          "round", "not", "is_nan", "sqrt"}),
                            {x});
      case 1:
        return program_.Add("cast", {x}, {{"dtype", source_.AnyType()}});
      case 2:
        return program_.Add("select", {Partner(DataType::kBool, shape), x,
                                       Partner(dtype, shape)});
      case 3:
        return Reduce(dtype == DataType::kFloat64
                          ? source_.Pick({"reduce_max", "reduce_min"})
                          : source_.Pick({"reduce_max", "reduce_sum"}),
                      x);
      case 4:  // Not fusible.
        if (source_.OneIn(3)) return program_.Add("cumsum", {x}, {{"axis", 0}});
        [[fallthrough]];
      default:
        return program_.Add(
            source_.Pick({"add", "add", "sub", "mul", "mul", "div", "mod",
                          "max", "min", "less", "equal", "xor"}),
            {x, Partner(dtype, shape)});
    }
  }

  ValueId Reduce(const std::string& type, ValueId x) {
    Ints axes = source_.Permutation(Type(x).rank());
    axes.resize(source_.Int(0, std::min(Type(x).rank(), 3)));
    return program_.Add(type, {x},
                        {{"axes", axes}, {"keep_dims", source_.Bool()}});
  }

  void OutputInexact(ValueId x) {
    const ValueId y = program_.Add(
        source_.Pick({"exp", "log", "tanh", "sigmoid", "erf", "sin"}), {x});
    if (y != ir::kNoValue && source_.Bool()) Move(y);
  }

  ValueId Move(ValueId x) {
    const int rank = Type(x).rank();
    switch (source_.Int(0, rank == 0 ? 2 : 9)) {
      case 0:
      case 1:
        return Reshape(x);
      case 2:
        return Broadcast(x);
      case 3:
      case 4:
      case 5:
        return program_.Add("transpose", {x},
                            {{"perm", source_.Permutation(rank)}});
      case 6:
        return Slice(x);
      case 7:
        return Concat(x);
      case 8:
        return Pad(x);
      default:
        return Gather(x);
    }
  }

  ValueId Reshape(ValueId x) {
    Shape shape;
    int64_t rest = Type(x).num_elements();
    for (int i = 0; i < 3; ++i) {
      const int64_t size = source_.Pick({1, 2, 3, 4, 8, 9, 19});
      if (rest % size != 0) continue;
      shape.push_back(size);
      rest /= size;
    }
    shape.insert(shape.begin() + source_.Int(0, std::ssize(shape)), rest);
    return program_.Add("reshape", {x}, {{"shape", shape}});
  }

  ValueId Broadcast(ValueId x) {
    Shape shape = Type(x).shape;
    if (shape.size() < 4) shape.insert(shape.begin(), 1);
    for (int64_t& size : shape)
      size = size == 1 ? source_.Pick({1, 2, 9}) : size;
    return program_.Add("broadcast", {x}, {{"shape", shape}});
  }

  ValueId Slice(ValueId x) {
    Ints starts;
    Ints sizes;
    Ints steps;
    for (const int64_t size : Type(x).shape) {
      const bool is_whole = size == 0 || source_.Bool();
      starts.push_back(is_whole ? 0 : source_.Int(0, size / 2));
      steps.push_back(is_whole ? 1 : source_.Pick({1, 1, 2, 3}));
      const int64_t most = (size - starts.back() - 1) / steps.back() + 1;
      sizes.push_back(is_whole ? size : source_.Int((most + 1) / 2, most));
    }
    return program_.Add(
        "slice", {x}, {{"starts", starts}, {"sizes", sizes}, {"steps", steps}});
  }

  ValueId Concat(ValueId x) {
    TensorType other = Type(x);
    const int64_t axis = source_.Int(0, other.rank() - 1);
    other.shape[axis] = source_.Int(0, 3);
    return program_.Add("concat", {Data(other.dtype, other.shape), x, x},
                        {{"axis", axis}});
  }

  ValueId Pad(ValueId x) {
    Ints sides[2];
    for (Ints& side : sides) {
      for (int dim = 0; dim < Type(x).rank(); ++dim) {
        side.push_back(source_.Pick({0, 0, 1, 2}));
      }
    }
    return program_.Add(
        "pad", {x},
        {{"before", sides[0]}, {"after", sides[1]}, {"value", -1.5}});
  }

  // Sometimes as one shard of a longer table.
  ValueId Gather(ValueId x) {
    Shape shape = Type(x).shape;
    const int64_t axis = source_.Int(0, std::ssize(shape) - 1);
    const int64_t offset = source_.Pick({0, 0, 2});
    const int64_t extent = shape[axis] + 2 * offset;
    if (extent == 0) return ir::kNoValue;
    const bool by_rows = source_.Bool() && shape.size() < 6;
    shape[axis] = source_.Int(1, 10);
    if (by_rows) shape = source_.RandomShape(0, 2, 12);
    const auto last = static_cast<double>(extent - 1);
    const ValueId indices =
        program_.Input(source_.Data({source_.IndexType(), shape}, -last, last));
    return program_.Add(by_rows ? "gather" : "gather_elements",
                        {x, program_.Add("neg", {indices})},
                        {{"axis", axis},
                         {"from_end", true},
                         {"offset", offset},
                         {"extent", offset > 0 ? extent : 0}});
  }

  ops::ExampleSource source_;
  TestProgram program_;
  std::vector<ValueId> exact_;
};

}  // namespace

TestProgram RandomProgram(uint64_t seed) { return Generator(seed).Generate(); }

void AddSpecialValues(ops::ExampleSource& source, Tensor& tensor) {
  VisitDataType(tensor.dtype(), [&]<typename T>(T) {
    using Limits = std::numeric_limits<T>;
    for (int64_t i = 0; i < tensor.num_elements(); ++i) {
      if (!source.OneIn(4)) continue;
      tensor.data<T>()[i] =
          source.Pick<T>({Limits::quiet_NaN(), Limits::infinity(),
                          T(-Limits::infinity()), Limits::lowest(),
                          Limits::max(), Limits::denorm_min(), T(-0.0), T(-1)});
    }
  });
}

}  // namespace regatta
