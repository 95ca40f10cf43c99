#ifndef REGATTA_PYTHON_CORE_ARRAYS_H_
#define REGATTA_PYTHON_CORE_ARRAYS_H_

#include <vector>

#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "framework/io/dataset.h"
#include "nanobind/nanobind.h"

namespace regatta::python {

// The arrays that `_arrays.prepare_each` made, or copies of them. Destroying
// the last that is no copy takes the GIL for a moment.
Dataset DatasetFrom(const nanobind::dict& arrays, bool copies);

// The same as tensors, where all could be prepared.
std::vector<NamedTensor> CopiesOf(const nanobind::dict& arrays);

// NumPy arrays that share the tensors' elements, by name.
nanobind::dict ArraysOf(absl::Span<const NamedTensor> tensors);

}  // namespace regatta::python

#endif  // REGATTA_PYTHON_CORE_ARRAYS_H_
