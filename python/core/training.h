#ifndef REGATTA_PYTHON_CORE_TRAINING_H_
#define REGATTA_PYTHON_CORE_TRAINING_H_

#include "nanobind/nanobind.h"

namespace regatta::python {

// Adds the classes `Data` and `Training`.
void BindTraining(nanobind::module_& module);

}  // namespace regatta::python

#endif  // REGATTA_PYTHON_CORE_TRAINING_H_
