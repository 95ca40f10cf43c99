#ifndef REGATTA_PYTHON_CORE_CALL_H_
#define REGATTA_PYTHON_CORE_CALL_H_

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "nanobind/nanobind.h"

// Python learns of errors only by exceptions, so the files that use nanobind
// throw, and nothing else does.

namespace regatta::python {

namespace nb = nanobind;

// Bytes that are not text make the round trip, as in Python's own paths.
nb::str ToPython(std::string_view text);
std::string FromPython(nb::handle text_or_path);

// Raises InputError or RunError, unless `status` is OK.
void RaiseIfError(const absl::Status& status);

// One call from Python into long work, which runs without the GIL while
// Python's signal handlers keep running.
class Call {
 public:
  enum class Patience : bool {
    kNone,        // What a handler raises stops the work.
    kUntilAgain,  // Only a second exception does. See `has_raised`.
  };

  explicit Call(Patience patience = Patience::kNone) : patience_(patience) {}

  // Raises what Python raised meanwhile, or else the work's error.
  void Run(absl::FunctionRef<absl::Status()> work);

  // The same, for work that gives a StatusOr.
  template <typename Work>
  auto Get(Work work) {
    decltype(work()) result;
    Run([&] { return (result = work()).status(); });
    return *std::move(result);
  }

  // From inside the work: runs `code` with the GIL, and keeps what it raises.
  void InPython(absl::FunctionRef<void()> code);

  bool has_raised() const { return raised_ > 0; }

 private:
  bool ShouldStop();

  const Patience patience_;
  int raised_ = 0;
  std::optional<nb::python_error> error_;
};

}  // namespace regatta::python

#endif  // REGATTA_PYTHON_CORE_CALL_H_
