#ifndef REGATTA_FRAMEWORK_IO_PIR_VALUES_H_
#define REGATTA_FRAMEWORK_IO_PIR_VALUES_H_

// The types and attributes of PIR's JSON.

#include <string>

#include "absl/status/statusor.h"
#include "framework/attribute.h"
#include "framework/io/json_document.h"
#include "framework/var_desc.h"

namespace regatta {

// A var of the given type. One that we do not model is a RAW var.
absl::StatusOr<VarDesc> ReadPirType(JsonValue type, std::string name);

absl::StatusOr<Attribute> ReadPirAttribute(JsonValue attribute);

}  // namespace regatta

#endif  // REGATTA_FRAMEWORK_IO_PIR_VALUES_H_
