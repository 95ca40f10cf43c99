#include "runtime/session/call_fields.h"

#include "auto_parallel/dist_attr/serialize.h"
#include "framework/base/status_macros.h"

namespace regatta {

call::Pair EncodePair(std::string_view name, std::string_view value) {
  call::Pair sent;
  sent.mutable_name()->assign(name);
  sent.mutable_value()->assign(value);
  return sent;
}

call::Annotations EncodeAnnotations(const Annotations& annotations) {
  call::Annotations sent;
  for (const auto& [name, attr] : annotations.tensors) {
    *sent.add_tensors() = EncodePair(name, SerializeToString(attr));
  }
  for (const auto& [name, attr] : annotations.ops) {
    *sent.add_ops() = EncodePair(name, SerializeToString(attr));
  }
  return sent;
}

absl::StatusOr<Annotations> DecodeAnnotations(const call::Annotations& sent) {
  Annotations annotations;
  for (const call::Pair& attr : sent.tensors()) {
    REGATTA_ASSIGN_OR_RETURN(annotations.tensors[attr.name()],
                             ParseTensorDistAttr(attr.value()));
  }
  for (const call::Pair& attr : sent.ops()) {
    REGATTA_ASSIGN_OR_RETURN(annotations.ops[attr.name()],
                             ParseOperatorDistAttr(attr.value()));
  }
  return annotations;
}

call::Task EncodeTask(const TaskProfile& task) {
  call::Task sent;
  sent.set_op_type(task.op_type);
  sent.set_name(task.name);
  sent.set_kernel(task.kernel);
  sent.set_stream(task.stream);
  sent.set_communicates(task.communicates);
  sent.set_flops(task.flops);
  sent.set_start_ns(task.start_ns);
  sent.set_duration_ns(task.duration_ns);
  return sent;
}

TaskProfile DecodeTask(const call::Task& sent) {
  return {sent.op_type(),  sent.name(),         sent.kernel(),
          sent.stream(),   sent.communicates(), sent.flops(),
          sent.start_ns(), sent.duration_ns()};
}

}  // namespace regatta
