#ifndef REGATTA_OPS_COLLECTIVE_REDUCE_H_
#define REGATTA_OPS_COLLECTIVE_REDUCE_H_

#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"
#include "framework/base/data_type.h"

namespace regatta {

// Combines two or more arrays of `count` elements, from first to last, into
// `out`, which may be one of them. Integer sums wrap.
void ReduceArrays(absl::Span<const std::byte* const> arrays, int64_t count,
                  DataType dtype, Reduction reduction, std::byte* out);

}  // namespace regatta

#endif  // REGATTA_OPS_COLLECTIVE_REDUCE_H_
