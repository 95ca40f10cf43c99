#ifndef REGATTA_OPS_IMPORT_ARGUMENTS_H_
#define REGATTA_OPS_IMPORT_ARGUMENTS_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "ops/import/lowering.h"

namespace regatta {
class Attribute;
class OpDesc;
}  // namespace regatta

namespace regatta::ops::lowering {

// An attribute, or else vars; neither if the argument is absent.
struct Argument {
  bool exists() const { return attribute != nullptr || !vars.empty(); }
  bool is_tensor() const;
  // The error for a value of it that is not implemented.
  absl::Status Unsupported() const;

  std::string_view name;  // As the file spells it.
  const Attribute* attribute = nullptr;
  absl::Span<const std::string> vars;
};

// Finds an op's arguments by the names that its form gives them, and keeps
// track of those that were asked for.
class Arguments {
 public:
  Arguments(const OpDesc& desc, const Form& form);

  Argument Find(std::string_view name);
  // Every slot or operand, in order.
  std::vector<Argument> AllInputs();
  // Refuses the first that was never asked for and could change the result.
  absl::Status CheckAllRead() const;

  // Outputs are numbered as PIR's results are. Empty if it is absent.
  absl::Span<const std::string> OutputVars(size_t output) const;

 private:
  void FindTensors(std::string_view spelling, Argument& found);
  void FindAttribute(std::string_view spelling, Argument& found);

  const OpDesc& desc_;
  const Form& form_;
  // By slot, or by operand for PIR.
  absl::InlinedVector<bool, 16> input_read_;
  absl::InlinedVector<bool, 48> attribute_read_;
};

}  // namespace regatta::ops::lowering

#endif  // REGATTA_OPS_IMPORT_ARGUMENTS_H_
