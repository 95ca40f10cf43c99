#include "runtime/device/arguments.h"

#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"

namespace regatta {

absl::Status CheckCompileArguments(const ir::Function& function,
                                   const DeviceOptions& device,
                                   const ProgramOptions& options) {
  if (device.threads < 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the number of threads must be positive, not ", device.threads));
  }
  const ir::CallerBuffers& caller = options.caller;
  const auto inputs = absl::MakeConstSpan(function.inputs);
  const auto outputs = absl::MakeConstSpan(function.outputs);
  if (caller.inputs > std::ssize(inputs) ||
      caller.outputs > std::ssize(outputs) ||
      (!function.parameters.empty() && !options.parameters) ||
      (!options.shards.empty() &&
       options.shards.size() != function.parameters.size())) {
    return absl::InternalError("a program's options do not fit its function");
  }
  for (const auto& [output, input] : caller.in_place) {
    if (output < 0 || output >= caller.outputs || input < 0 ||
        input >= caller.inputs ||
        function.TypeOf(outputs.last(caller.outputs)[output].value) !=
            function.TypeOf(inputs.last(caller.inputs)[input].value)) {
      return absl::InternalError(absl::StrCat(
          "output ", output, " cannot take the place of input ", input));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckRunArguments(const ir::Function& function,
                               const ir::CallerBuffers& caller,
                               absl::Span<const Tensor> host_inputs,
                               size_t inputs, size_t outputs) {
  if (std::cmp_not_equal(inputs, caller.inputs) ||
      std::cmp_not_equal(outputs, caller.outputs)) {
    return absl::InternalError(absl::StrCat(
        "the program has ", caller.inputs, " inputs and ", caller.outputs,
        " outputs on its device, but was given ", inputs, " and ", outputs));
  }
  if (host_inputs.size() + inputs != function.inputs.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the program takes ", function.inputs.size() - inputs,
                     " inputs, but was given ", host_inputs.size()));
  }
  for (size_t i = 0; i < host_inputs.size(); ++i) {
    const auto& [name, value] = function.inputs[i];
    if (host_inputs[i].type() != function.TypeOf(value)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "input '", name, "' is ", host_inputs[i].type().ToString(),
          ", but the program needs ", function.TypeOf(value).ToString()));
    }
  }
  return absl::OkStatus();
}

int64_t ParameterBytes(const ir::Function& function) {
  int64_t bytes = 0;
  for (const ir::Binding& parameter : function.parameters) {
    bytes += function.TypeOf(parameter.value).byte_size();
  }
  return bytes;
}

ValueObserver OfPresentValues(ValueObserver observer,
                              const ir::Function& function) {
  if (!observer) return nullptr;
  return [observer = std::move(observer), count = std::ssize(function.values)](
             ir::ValueId value, const Tensor& tensor) {
    if (value < count) observer(value, tensor);
  };
}

}  // namespace regatta
