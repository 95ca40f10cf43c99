// Gathers and scatters. A scatter sorts its indices, and one thread applies all
// the updates of an element in order, so the result never varies.

#include "ops/cuda/device/common.cuh"

namespace regatta::gpu {

// The table's row for an index, or -1 if that is bad or in another shard.
REGATTA_DEVICE i64 RowAt(const IndexArguments& a, i64 at) {
  i64 row = Load<i64>(a.indices, at);
  if (a.from_end && row < 0) row += a.extent;
  if (row < 0 || row >= a.extent) {
    *a.error_flag = 1;
    return -1;
  }
  row -= a.offset;
  return row >= 0 && row < a.lines.size ? row : -1;
}

// Only for the dtypes and empty tables that the loop IR does not take.
REGATTA_KERNEL(gather_bytes, IndexArguments) {
  const i64 bytes = a.element_bytes;
  ForEach(a.lines.outer * a.count * a.lines.inner, [&](i64 at) {
    i64 outer = at;
    const i64 inner = Peel(outer, a.lines.inner);
    const i64 i = Peel(outer, a.count);
    const i64 row = RowAt(a, a.by_element ? at : i);
    const i64 source = (outer * a.lines.size + row) * a.lines.inner + inner;
#pragma unroll 1
    for (i64 b = 0; b < bytes; ++b) {
      At<u8>(a.picked, at * bytes + b) =
          row < 0 ? 0 : At<u8>(a.table, source * bytes + b);
    }
  });
}

REGATTA_KERNEL(scatter_rows, IndexArguments) {
  const i64 inners = a.by_element ? a.lines.inner : 1;
  ForEach((a.by_element ? a.lines.outer : 1) * inners * a.count, [&](i64 at) {
    i64 outer = at;
    const i64 i = Peel(outer, a.count);
    const i64 inner = Peel(outer, inners);
    a.rows[at] = RowAt(a, (outer * a.count + i) * inners + inner);
  });
}

// Copies `picked`, a cache, to `table`, unless the write is in place.
REGATTA_KERNEL(cache_copy, IndexArguments) {
  if (a.table.data == a.picked.data) return;
  ForEach(a.lines.outer * a.lines.size * a.lines.inner * a.element_bytes,
          [&](i64 at) { At<u8>(a.table, at) = At<u8>(a.picked, at); });
}

// The indices are [outer, count].
REGATTA_KERNEL(cache_write, IndexArguments) {
  const i64 bytes = a.element_bytes;
  ForEach(a.lines.outer * a.count * a.lines.inner, [&](i64 at) {
    i64 token = at;
    const i64 inner = Peel(token, a.lines.inner);
    const i64 row = RowAt(a, token);
    if (row < 0) return;
    const i64 target =
        (token / a.count * a.lines.size + row) * a.lines.inner + inner;
#pragma unroll 1
    for (i64 b = 0; b < bytes; ++b) {
      At<u8>(a.table, target * bytes + b) = At<u8>(a.picked, at * bytes + b);
    }
  });
}

template <typename W>
REGATTA_DEVICE W Apply(Combine combine, W element, W update) {
  if (combine == Combine::kAdd) return Add(element, update);
  if (combine == Combine::kMul) return Mul(element, update);
  return combine == Combine::kMax ? Max(element, update) : Min(element, update);
}

REGATTA_KERNEL(scatter_updates, IndexArguments) {
  ForEach(a.lines.outer * a.count * a.lines.inner, [&](i64 outer) {
    const i64 inner = Peel(outer, a.lines.inner);
    const i64 rank = Peel(outer, a.count);
    const i64 line =
        a.by_element ? (outer * a.lines.inner + inner) * a.count : 0;
    const i64* order = a.order + line;
    const i64 row = a.rows[line + order[rank]];
    if (row < 0) return;
    const auto meets = [&](i64 other) {
      return other >= 0 && other < a.count &&
             a.rows[line + order[other]] == row;
    };
    const auto update = [&](i64 other) {
      return (outer * a.count + order[other]) * a.lines.inner + inner;
    };
    const i64 target = (outer * a.lines.size + row) * a.lines.inner + inner;

    if (a.combine == Combine::kOverwrite) {
      if (meets(rank + 1)) return;
      const i64 bytes = a.element_bytes;
#pragma unroll 1
      for (i64 b = 0; b < bytes; ++b) {
        At<u8>(a.table, target * bytes + b) =
            At<u8>(a.picked, update(rank) * bytes + b);
      }
      return;
    }
    if (meets(rank - 1)) return;
    const auto fold = [&](auto total) {
      using W = decltype(total);
      total = Load<W>(a.table, target);
#pragma unroll 1
      for (i64 next = rank; meets(next); ++next) {
        total = Apply(a.combine, total, Load<W>(a.picked, update(next)));
      }
      Store(total, a.table, target);
    };
    IsFloat(a.table) ? fold(0.0) : fold(i64{0});
  });
}

}  // namespace regatta::gpu
