#ifndef REGATTA_RUNTIME_CPU_TESTING_RANDOM_PROGRAM_H_
#define REGATTA_RUNTIME_CPU_TESTING_RANDOM_PROGRAM_H_

#include <cstdint>

#include "framework/base/tensor.h"
#include "ops/defs/example.h"
#include "runtime/cpu/testing/test_program.h"

namespace regatta {

// Mostly fusible ops, of all dtypes and on awkward shapes. A result that fusion
// may round differently is only moved about, so that errors cannot grow.
TestProgram RandomProgram(uint64_t seed);

// Overwrites some elements with NaN, infinities, zeros and the dtype's
// extremes.
void AddSpecialValues(ops::ExampleSource& source, Tensor& tensor);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_CPU_TESTING_RANDOM_PROGRAM_H_
