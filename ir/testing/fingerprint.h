#ifndef REGATTA_IR_TESTING_FINGERPRINT_H_
#define REGATTA_IR_TESTING_FINGERPRINT_H_

#include <cstdint>

#include "ir/core/function.h"

namespace regatta::ir {

// A hash of the ops, attributes, types, regions and the names of inputs,
// parameters and outputs, which is the same in every process. Value ids,
// origins and activations do not count. It detects mistakes, not forgery.
uint64_t Fingerprint(const Function& function);

}  // namespace regatta::ir

#endif  // REGATTA_IR_TESTING_FINGERPRINT_H_
