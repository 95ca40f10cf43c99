#ifndef REGATTA_OPS_IMPORT_GRADIENT_MARKS_H_
#define REGATTA_OPS_IMPORT_GRADIENT_MARKS_H_

#include <cstdint>
#include <set>
#include <string>

#include "framework/program_desc.h"

namespace regatta::ops::lowering {

enum class Marks : uint8_t {
  kAbsent,      // As in a .pdmodel.
  kEverywhere,  // As in a file saved under `no_grad`, so they say nothing.
  kPresent,
};

Marks MarksOf(const ProgramDesc& program);

struct MarkOptions {
  bool honours_marks = true;
  // Whether to refuse a mark that may stand for two things.
  bool is_wary = true;
  std::set<std::string> more_stops;
};

// Adds a stop after each value that the user marked, by `no_grad` or by
// `stop_gradient`, and returns those vars. Paddle also marks all that follows
// from marked operands alone, even wrongly, as it does a sum that a loop starts
// from zeros. Those marks are passed over.
std::set<std::string> SpellOutStops(const MarkOptions& options,
                                    ProgramDesc& program);

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_GRADIENT_MARKS_H_
