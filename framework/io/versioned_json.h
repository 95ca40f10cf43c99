#ifndef REGATTA_FRAMEWORK_IO_VERSIONED_JSON_H_
#define REGATTA_FRAMEWORK_IO_VERSIONED_JSON_H_

#include <string_view>

#include "absl/status/status.h"
#include "google/protobuf/message.h"

namespace regatta {

// Reads a file that people edit into `message`, whose int32 `version` must be
// from 1 to `newest`. Errors call the file a `noun` ("plan"), and name any key
// that is unknown or has the wrong kind of value.
absl::Status ParseVersionedJson(std::string_view text, std::string_view noun,
                                int newest, google::protobuf::Message& message);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_VERSIONED_JSON_H_
