#include "python/core/call.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "cli/command_line.h"
#include "framework/base/escape.h"
#include "framework/base/stop.h"

namespace regatta::python {
namespace {

thread_local bool in_signal_handler = false;

// Python handles signals on no other.
bool IsMainThread() { return syscall(SYS_gettid) == getpid(); }

}  // namespace

nb::str ToPython(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeFSDefaultAndSize(
      text.data(), static_cast<Py_ssize_t>(text.size()));
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

std::string FromPython(nb::handle text_or_path) {
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(text_or_path.ptr(), &encoded) == 0) {
    throw nb::python_error();
  }
  return nb::steal<nb::bytes>(encoded).c_str();
}

void RaiseIfError(const absl::Status& status) {
  if (status.ok()) return;
  const nb::object type =
      nb::module_::import_("regatta._errors")
          .attr(cli::ExitStatusOf(status) == 2 ? "InputError" : "RunError");
  // A traceback reaches the terminal. Only a plan that does not fit has lines.
  const std::string message = absl::IsResourceExhausted(status)
                                  ? EscapeLines(status.message())
                                  : EscapeControls(status.message());
  PyErr_SetObject(type.ptr(), ToPython(message).ptr());
  throw nb::python_error();
}

void Call::Run(absl::FunctionRef<absl::Status()> work) {
  // The ranks may be in the middle of answering the call that it interrupted.
  if (in_signal_handler) {
    RaiseIfError(absl::FailedPreconditionError(
        "a signal handler cannot call Regatta while it works; raise an "
        "exception, and call it where that is caught"));
  }
  absl::Status status;
  {
    const nb::gil_scoped_release without_gil;
    StopScope scope([this] { return ShouldStop(); });
    status = work();
  }
  if (error_) throw nb::python_error(*std::move(error_));
  RaiseIfError(status);
}

void Call::InPython(absl::FunctionRef<void()> code) {
  const nb::gil_scoped_acquire with_gil;
  try {
    code();
  } catch (nb::python_error& error) {
    ++raised_;
    error_.emplace(std::move(error));
  }
}

bool Call::ShouldStop() {
  if (!IsMainThread()) return false;
  InPython([] {
    in_signal_handler = true;
    const int result = PyErr_CheckSignals();
    in_signal_handler = false;
    if (result != 0) throw nb::python_error();
  });
  return raised_ > (patience_ == Patience::kNone ? 0 : 1);
}

}  // namespace regatta::python
