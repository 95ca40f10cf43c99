#ifndef REGATTA_IR_PASSES_PRINT_H_
#define REGATTA_IR_PASSES_PRINT_H_

#include <string>

#include "ir/core/function.h"

namespace regatta::ir {

// One line for each binding and op:
//
//   input "x" %0: float32[2x3]
//   %1: float32[3x2] = transpose(%0; perm=[1,0])  // transpose2 "x_t"
//   output "y" %1
std::string ToText(const Function& function);

// A Graphviz graph with a node for each op, input, parameter and output.
std::string ToDot(const Function& function);

}  // namespace regatta::ir

#endif  // REGATTA_IR_PASSES_PRINT_H_
