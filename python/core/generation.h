#ifndef REGATTA_PYTHON_CORE_GENERATION_H_
#define REGATTA_PYTHON_CORE_GENERATION_H_

#include "nanobind/nanobind.h"

namespace regatta::python {

// Adds the class `Generation`.
void BindGeneration(nanobind::module_& module);

}  // namespace regatta::python

#endif  // REGATTA_PYTHON_CORE_GENERATION_H_
