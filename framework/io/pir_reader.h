#ifndef REGATTA_FRAMEWORK_IO_PIR_READER_H_
#define REGATTA_FRAMEWORK_IO_PIR_READER_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "framework/program_desc.h"

namespace regatta {

// Reads the .json program of Paddle 3, as framework/pir_names.h describes. The
// result's version is the file's.
absl::StatusOr<ProgramDesc> ParsePirProgram(std::string_view json);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_PIR_READER_H_
