#ifndef REGATTA_RUNTIME_SESSION_CALL_FIELDS_H_
#define REGATTA_RUNTIME_SESSION_CALL_FIELDS_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "auto_parallel/dist_attr/annotations.h"
#include "runtime/lower/profile.h"
#include "runtime/session/call.pb.h"

// The parts of a call that sessions and trainers share.

namespace regatta {

call::Pair EncodePair(std::string_view name, std::string_view value);

call::Annotations EncodeAnnotations(const Annotations& annotations);
absl::StatusOr<Annotations> DecodeAnnotations(const call::Annotations& sent);

call::Task EncodeTask(const TaskProfile& task);
TaskProfile DecodeTask(const call::Task& sent);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_CALL_FIELDS_H_
