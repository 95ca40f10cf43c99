#ifndef REGATTA_OPS_IMPORT_STATISTICS_H_
#define REGATTA_OPS_IMPORT_STATISTICS_H_

// Batch norm and fake quantization update some operands in place, whatever the
// file names their results.

#include <string>
#include <vector>

#include "framework/op_desc.h"

namespace regatta::ops::lowering {

struct Statistic {
  std::string before;
  std::string after;  // Empty if the op has no such result.
};

// Whether the op is in training mode, and has statistics to update.
bool UpdatesStatistics(const OpDesc& op);

// The op's statistics. It gains a result for each that it updates, and no
// longer writes the vars of those that it does not.
std::vector<Statistic> NameStatistics(OpDesc& op);

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_STATISTICS_H_
