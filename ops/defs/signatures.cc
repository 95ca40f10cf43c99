#include "ops/defs/signatures.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/algorithm/container.h"

namespace regatta::ops {
namespace {

// A dimension of `size` elements, in which only the `block` may be split.
DimFactors Blocked(Signature& signature, int64_t size,
                   std::optional<int> block) {
  const int64_t count = block ? size / signature.factors[*block].size : size;
  DimFactors dim;
  if (count != 1) dim.push_back(signature.AddFactor(count, FactorKind::kWhole));
  if (block) dim.push_back(*block);
  return dim;
}

// There is nothing to split in a block of one element.
std::optional<int> AddBlock(Signature& signature, int64_t size) {
  if (size <= 1) return std::nullopt;
  return signature.AddFactor(size);
}

// Cuts a shape that has elements into factors, from major to minor.
class ShapeCutter {
 public:
  explicit ShapeCutter(Sizes shape)
      : rest_(shape.begin(), shape.end()), factors_(shape.size()) {
    SkipFinishedDims();
  }

  bool done() const { return dim_ == rest_.size(); }
  int64_t rest() const { return rest_[dim_]; }
  const TensorFactors& factors() const { return factors_; }

  void Cut(const Signature& signature, int factor) {
    factors_[dim_].push_back(factor);
    rest_[dim_] /= signature.factors[factor].size;
    SkipFinishedDims();
  }

  // Cuts a whole factor of size `wanted` if the dimension has one, and all that
  // is left of it otherwise. Returns the size.
  int64_t CutWhole(Signature& signature, int64_t wanted) {
    const int64_t size = rest() % wanted == 0 ? wanted : rest();
    Cut(signature, signature.AddFactor(size, FactorKind::kWhole));
    return size;
  }

 private:
  void SkipFinishedDims() {
    while (!done() && rest() == 1) ++dim_;
  }

  Shape rest_;
  TensorFactors factors_;
  size_t dim_ = 0;
};

// Cuts whole factors from both shapes until they have given equally much.
void CutUntilAligned(Signature& signature, ShapeCutter& from, ShapeCutter& to) {
  int64_t from_size = from.CutWhole(signature, from.rest());
  int64_t to_size = 1;
  while (from_size != to_size) {
    const int64_t common = std::gcd(from_size, to_size);
    if (from_size < to_size) {
      from_size *= from.CutWhole(signature, to_size / common);
    } else {
      to_size *= to.CutWhole(signature, from_size / common);
    }
  }
}

Sizes BatchOf(Sizes matrices) {
  return matrices.first(std::max<size_t>(matrices.size(), 2) - 2);
}

Signature GatheredFrom(Sizes table, int axis, FactorKind kind) {
  Signature signature;
  signature.operands.push_back(AddFactors(signature, table));
  signature.factors[axis].kind = kind;
  signature.factors[axis].contiguous = true;
  return signature;
}

}  // namespace

std::optional<Shape> BroadcastShapes(absl::Span<const Shape> shapes) {
  size_t rank = 0;
  for (const Shape& shape : shapes) rank = std::max(rank, shape.size());
  Shape result(rank, 1);
  for (const Shape& shape : shapes) {
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      if (shape[dim] == 1) continue;
      int64_t& size = result[rank - shape.size() + dim];
      if (size != 1 && size != shape[dim]) return std::nullopt;
      size = shape[dim];
    }
  }
  return result;
}

TensorFactors AddFactors(Signature& signature, Sizes shape, FactorKind kind) {
  TensorFactors tensor;
  tensor.reserve(shape.size());
  for (int64_t size : shape)
    tensor.push_back({signature.AddFactor(size, kind)});
  return tensor;
}

TensorFactors BroadcastFactors(Sizes shape, Sizes full_shape,
                               const TensorFactors& full) {
  const size_t missing = full_shape.size() - shape.size();
  TensorFactors tensor(shape.size());
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == full_shape[missing + dim]) {
      tensor[dim] = full[missing + dim];
    }
  }
  return tensor;
}

Signature WholeSignature(absl::Span<const Shape> operands,
                         absl::Span<const Shape> results) {
  Signature signature;
  for (const Shape& shape : operands) {
    signature.operands.push_back(
        AddFactors(signature, shape, FactorKind::kWhole));
  }
  for (const Shape& shape : results) {
    signature.results.push_back(
        AddFactors(signature, shape, FactorKind::kWhole));
  }
  return signature;
}

Signature ElementwiseSignature(absl::Span<const Shape> operands, Sizes result) {
  Signature signature;
  signature.results.push_back(AddFactors(signature, result));
  for (const Shape& shape : operands) {
    signature.operands.push_back(
        BroadcastFactors(shape, result, signature.results[0]));
  }
  return signature;
}

Signature WholeAlongSignature(absl::Span<const Shape> operands,
                              absl::Span<const Shape> results, Sizes axes) {
  Signature signature;
  const Shape& first = operands.empty() ? results[0] : operands[0];
  const TensorFactors shared = AddFactors(signature, first);
  for (int64_t axis : axes) signature.factors[axis].kind = FactorKind::kWhole;
  const auto factors_of = [&](const Shape& shape) {
    TensorFactors tensor = shared;
    for (int64_t axis : axes) {
      if (shape[axis] == first[axis]) continue;
      tensor[axis] = {signature.AddFactor(shape[axis], FactorKind::kWhole)};
    }
    return tensor;
  };
  for (const Shape& shape : operands) {
    signature.operands.push_back(factors_of(shape));
  }
  for (const Shape& shape : results) {
    signature.results.push_back(factors_of(shape));
  }
  return signature;
}

Signature ReduceSignature(Sizes shape, Sizes axes, bool keep_dims,
                          FactorKind kind) {
  Signature signature;
  signature.operands.push_back(AddFactors(signature, shape));
  TensorFactors& result = signature.results.emplace_back();
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    if (!absl::c_linear_search(axes, dim)) {
      result.push_back({dim});
      continue;
    }
    signature.factors[dim].kind = kind;
    if (keep_dims) result.emplace_back();
  }
  return signature;
}

Signature MatmulSignature(Sizes a, Sizes b, bool transpose_a,
                          bool transpose_b) {
  const Shape batches[] = {Shape(BatchOf(a).begin(), BatchOf(a).end()),
                           Shape(BatchOf(b).begin(), BatchOf(b).end())};
  Signature signature =
      ElementwiseSignature(batches, *BroadcastShapes(batches));
  const bool a_sums_first = a.size() > 1 && transpose_a;
  const int summed = signature.AddFactor(a[a.size() - (a_sums_first ? 2 : 1)],
                                         FactorKind::kSum);
  const auto add_matrix = [&](Sizes shape, bool sums_first,
                              TensorFactors& operand) {
    operand.push_back({summed});
    if (shape.size() == 1) return;
    const int kept =
        signature.AddFactor(shape[shape.size() - (sums_first ? 1 : 2)]);
    operand.insert(operand.end() - (sums_first ? 0 : 1), DimFactors{kept});
    signature.results[0].push_back({kept});
  };
  add_matrix(a, a_sums_first, signature.operands[0]);
  add_matrix(b, !transpose_b, signature.operands[1]);
  return signature;
}

Signature TransposeSignature(Sizes shape, Sizes perm) {
  Signature signature;
  signature.operands.push_back(AddFactors(signature, shape));
  TensorFactors& result = signature.results.emplace_back();
  for (int64_t dim : perm) result.push_back(signature.operands[0][dim]);
  return signature;
}

Signature ReshapeSignature(Sizes from, Sizes to) {
  if (NumElements(from) == 0) {
    return WholeSignature({Shape(from.begin(), from.end())},
                          {Shape(to.begin(), to.end())});
  }
  Signature signature;
  ShapeCutter operand(from);
  ShapeCutter result(to);
  while (!operand.done()) {
    const int64_t common = std::gcd(operand.rest(), result.rest());
    if (common == 1) {
      CutUntilAligned(signature, operand, result);
      continue;
    }
    const int factor = signature.AddFactor(common);
    operand.Cut(signature, factor);
    result.Cut(signature, factor);
  }
  signature.operands.push_back(operand.factors());
  signature.results.push_back(result.factors());
  return signature;
}

int64_t SliceBlock(int64_t dim_size, int64_t start, int64_t size,
                   int64_t step) {
  if (step != 1 || size == 0) return 1;
  return std::gcd(dim_size, std::gcd(start, size));
}

Signature SliceSignature(Sizes shape, Sizes starts, Sizes sizes, Sizes steps) {
  Signature signature;
  TensorFactors& operand = signature.operands.emplace_back();
  TensorFactors& result = signature.results.emplace_back();
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (sizes[dim] == shape[dim] && steps[dim] == 1) {
      operand.push_back({signature.AddFactor(shape[dim])});
      result.push_back(operand.back());
      continue;
    }
    const std::optional<int> block = AddBlock(
        signature, SliceBlock(shape[dim], starts[dim], sizes[dim], steps[dim]));
    operand.push_back(Blocked(signature, shape[dim], block));
    result.push_back(Blocked(signature, sizes[dim], block));
  }
  return signature;
}

Signature ConcatSignature(absl::Span<const Shape> operands, int axis) {
  int64_t total = 0;
  int64_t common = 0;
  for (const Shape& shape : operands) {
    total += shape[axis];
    common = std::gcd(common, shape[axis]);
  }
  Signature signature;
  TensorFactors tensor(operands[0].size());
  for (int dim = 0; dim < std::ssize(tensor); ++dim) {
    if (dim != axis) tensor[dim] = {signature.AddFactor(operands[0][dim])};
  }
  const std::optional<int> block = AddBlock(signature, common);
  for (const Shape& shape : operands) {
    tensor[axis] = Blocked(signature, shape[axis], block);
    signature.operands.push_back(tensor);
  }
  tensor[axis] = Blocked(signature, total, block);
  signature.results.push_back(std::move(tensor));
  return signature;
}

Signature GatherSignature(Sizes table, Sizes indices, int axis,
                          FactorKind kind) {
  Signature signature = GatheredFrom(table, axis, kind);
  const TensorFactors picked = AddFactors(signature, indices);
  TensorFactors result = signature.operands[0];
  result.insert(result.erase(result.begin() + axis), picked.begin(),
                picked.end());
  signature.operands.push_back(picked);
  signature.results.push_back(std::move(result));
  return signature;
}

Signature GatherElementsSignature(Sizes x, Sizes indices, int axis,
                                  FactorKind kind) {
  Signature signature = GatheredFrom(x, axis, kind);
  TensorFactors picked = signature.operands[0];
  picked[axis] = {signature.AddFactor(indices[axis])};
  signature.operands.push_back(picked);
  signature.results.push_back(std::move(picked));
  return signature;
}

std::vector<Linearity> MovementLinearity(DataType dtype,
                                         absl::Span<const int> operands) {
  std::vector<Linearity> linear;
  for (Reduction reduction :
       {Reduction::kSum, Reduction::kMax, Reduction::kMin}) {
    if (reduction == Reduction::kSum && dtype == DataType::kBool) continue;
    linear.push_back({reduction, {operands.begin(), operands.end()}});
  }
  return linear;
}

}  // namespace regatta::ops
