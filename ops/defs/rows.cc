#include "ops/defs/rows.h"

#include <algorithm>
#include <cstring>

#include "absl/container/inlined_vector.h"
#include "ops/defs/arithmetic.h"

namespace regatta::ops {
namespace {

struct Loop {
  int64_t count = 1;
  std::array<int64_t, kMaxWalkedTensors> step = {};
};
using Loops = absl::InlinedVector<Loop, 6>;

// The loops of a walk from the innermost out, merged where they can be.
Loops MergedLoops(absl::Span<const int64_t> shape,
                  absl::Span<const Strided> tensors) {
  Loops loops;
  for (size_t dim = shape.size(); dim-- > 0;) {
    if (shape[dim] == 1) continue;
    Loop loop{shape[dim]};
    bool merges = !loops.empty();
    for (size_t t = 0; t < tensors.size(); ++t) {
      loop.step[t] = tensors[t].strides[dim];
      merges =
          merges && loop.step[t] == loops.back().step[t] * loops.back().count;
    }
    if (merges) {
      loops.back().count *= loop.count;
    } else {
      loops.push_back(loop);
    }
  }
  if (loops.empty()) loops.emplace_back();
  return loops;
}

template <int64_t kBytes>
void CopyRow(const Row& row) {
  if (row.step[0] == 1 && row.step[1] == 1) {
    std::memcpy(row.first[0], row.first[1], row.count * kBytes);
    return;
  }
  using Element = std::array<std::byte, kBytes>;
  const Row local = row;  // Bytes could alias `row`, and force it to be reread.
  for (int64_t i = 0; i < local.count; ++i) {
    local.At<Element>(0, i) = local.At<Element>(1, i);
  }
}

auto RowCopier(DataType dtype) {
  switch (SizeOf(dtype)) {
    case 1:
      return &CopyRow<1>;
    case 2:
      return &CopyRow<2>;
    case 4:
      return &CopyRow<4>;
    case 8:
      return &CopyRow<8>;
    default:
      return &CopyRow<16>;
  }
}

}  // namespace

Strided Broadcast(const Tensor& tensor, size_t rank) {
  Ints strides = RowMajorStrides(tensor.shape());
  for (size_t dim = 0; dim < strides.size(); ++dim) {
    if (tensor.shape()[dim] == 1) strides[dim] = 0;
  }
  strides.insert(strides.begin(), rank - strides.size(), 0);
  return {tensor, strides};
}

void ForEachRow(absl::Span<const int64_t> shape,
                absl::Span<const Strided> tensors,
                absl::FunctionRef<void(const Row&)> visit) {
  if (NumElements(shape) == 0) return;
  const Loops loops = MergedLoops(shape, tensors);
  Row row{.count = loops[0].count, .step = loops[0].step};
  std::array<int64_t, kMaxWalkedTensors> element_size = {};
  for (size_t t = 0; t < tensors.size(); ++t) {
    element_size[t] = SizeOf(tensors[t].tensor.dtype());
    row.first[t] = const_cast<std::byte*>(tensors[t].tensor.bytes()) +
                   tensors[t].offset * element_size[t];
  }
  const auto advance = [&](const Loop& loop, int64_t steps) {
    for (size_t t = 0; t < tensors.size(); ++t) {
      row.first[t] += steps * loop.step[t] * element_size[t];
    }
  };
  Ints index(loops.size(), 0);
  while (true) {
    visit(row);
    size_t level = 1;
    for (; level < loops.size() && ++index[level] == loops[level].count;
         ++level) {
      index[level] = 0;
      advance(loops[level], 1 - loops[level].count);
    }
    if (level == loops.size()) return;
    advance(loops[level], 1);
  }
}

void CopyStrided(absl::Span<const int64_t> shape, const Strided& to,
                 const Strided& from) {
  ForEachRow(shape, {to, from}, RowCopier(to.tensor.dtype()));
}

void CopyAll(const Tensor& from, Tensor& to) {
  std::copy_n(from.bytes(), from.byte_size(), to.bytes());
}

void ConvertAll(const Tensor& from, Tensor& to) {
  const int64_t count = from.num_elements();
  VisitDataType(from.dtype(), [&]<typename From>(From) {
    VisitDataType(to.dtype(), [&]<typename To>(To) {
      std::transform(from.data<From>(), from.data<From>() + count,
                     to.data<To>(), Convert<To, From>);
    });
  });
}

AroundAxis::AroundAxis(absl::Span<const int64_t> shape, int64_t axis)
    : outer(NumElements(shape.first(axis))),
      size(shape[axis]),
      inner(NumElements(shape.subspan(axis + 1))) {}

void AroundAxis::ForEachLine(
    absl::FunctionRef<void(int64_t, int64_t)> visit) const {
  if (size == 0 || inner == 0) return;
  for (int64_t o = 0; o < outer; ++o) {
    for (int64_t i = 0; i < inner; ++i)
      visit(o * inner + i, o * size * inner + i);
  }
}

}  // namespace regatta::ops
