#ifndef REGATTA_FRAMEWORK_PROGRAM_PROTO_H_
#define REGATTA_FRAMEWORK_PROGRAM_PROTO_H_

// A ProgramDesc to and from the bytes of a .pdmodel or __model__ file.

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "framework/program_desc.h"

namespace regatta {

absl::StatusOr<ProgramDesc> ParseProgram(std::string_view bytes);

// Whatever was parsed and not since changed is written back, unknown fields
// too. Fails on what only PIR can hold, such as a block's arguments.
absl::StatusOr<std::string> SerializeProgram(const ProgramDesc& program);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_PROGRAM_PROTO_H_
