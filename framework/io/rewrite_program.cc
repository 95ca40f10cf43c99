// Reads a .pdmodel and writes it back, so that Paddle can judge the result.

#include <cstdio>
#include <string>

#include "framework/base/status_macros.h"
#include "framework/io/file.h"
#include "framework/program_proto.h"

namespace regatta {
namespace {

absl::Status Rewrite(const std::string& from, const std::string& to) {
  REGATTA_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(from));
  const absl::StatusOr<ProgramDesc> program = ParseProgram(bytes);
  if (!program.ok()) return Annotate(program.status(), from);
  REGATTA_ASSIGN_OR_RETURN(const std::string copy, SerializeProgram(*program));
  return WriteFile(to, copy);
}

}  // namespace
}  // namespace regatta

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 3 ? regatta::Rewrite(argv[1], argv[2])
                : absl::InvalidArgumentError("usage: rewrite_program IN OUT");
  if (status.ok()) return 0;
  std::fprintf(stderr, "%s\n", std::string(status.message()).c_str());
  return 2;
}
