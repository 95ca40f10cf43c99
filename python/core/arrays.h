#ifndef REGATTA_PYTHON_CORE_ARRAYS_H_
#define REGATTA_PYTHON_CORE_ARRAYS_H_

#include <vector>

#include "absl/types/span.h"
#include "framework/base/tensor.h"
#include "nanobind/nanobind.h"

namespace regatta::python {

// Views of arrays that `_arrays.prepare` made. Destroying the last takes the
// GIL for a moment.
std::vector<NamedTensor> TensorsOf(const nanobind::dict& arrays);

// NumPy arrays that share the tensors' elements, by name.
nanobind::dict ArraysOf(absl::Span<const NamedTensor> tensors);

}  // namespace regatta::python

#endif  // REGATTA_PYTHON_CORE_ARRAYS_H_
