#ifndef REGATTA_CLI_SESSION_FLAGS_H_
#define REGATTA_CLI_SESSION_FLAGS_H_

// The flags that `regatta run` and Python's `run` share.

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "framework/io/model.h"
#include "runtime/session/session.h"

namespace regatta::cli {

struct SessionRequest {
  SessionOptions options;
  ops::InputShapes shapes;
  double tolerance = 0;  // For Session::Check.
};

// The names of the flags that make one.
std::vector<std::string_view> SessionFlags();
absl::StatusOr<SessionRequest> SessionRequestFromFlags(const Model& model);

}  // namespace regatta::cli

#endif  // REGATTA_CLI_SESSION_FLAGS_H_
