#ifndef REGATTA_OPS_IMPORT_PROGRAM_EDITS_H_
#define REGATTA_OPS_IMPORT_PROGRAM_EDITS_H_

// Some of what the dynamic graph does is only implied by a saved program.
// Before it is lowered, a copy of the program gets ops that spell that out, so
// that pruning, branches, loops and segments need to know nothing of it.

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "framework/op_desc.h"
#include "framework/program_desc.h"
#include "framework/var_desc.h"

namespace regatta::ops::lowering {

class Walker;

inline constexpr std::string_view kUpdateOp = "regatta.update";

// Where the gradient of an updated var goes.
enum class GradientTo : uint8_t { kNowhere, kOldValue, kNewValue };

// `var` takes the elements of `contents`, and keeps its shape.
OpDesc UpdateOp(const std::string& var, const std::string& contents,
                GradientTo gradient);
// From here on, no gradient passes through `var`.
OpDesc StopOp(const std::string& var);
// From here on, to need `var` is an error.
OpDesc RefusalOp(const std::string& var, const std::string& message);

void LowerUpdate(Walker& walker, const OpDesc& op);

// An op's type without its dialect or an in-place `_`.
std::string_view PlainType(const OpDesc& op);

// Whether the var, or any item of it, is declared as floats.
bool HoldsFloats(const VarDesc& var);

// Ops to add to a program, whose positions hold until Apply.
class Insertions {
 public:
  void Before(int32_t block, size_t position, OpDesc op) {
    ops_[block][position].push_back(std::move(op));
  }
  void Apply(ProgramDesc& program) &&;

 private:
  std::map<int32_t, std::map<size_t, std::vector<OpDesc>>> ops_;
};

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_PROGRAM_EDITS_H_
