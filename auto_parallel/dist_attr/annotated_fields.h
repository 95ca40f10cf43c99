#ifndef REGATTA_AUTO_PARALLEL_DIST_ATTR_ANNOTATED_FIELDS_H_
#define REGATTA_AUTO_PARALLEL_DIST_ATTR_ANNOTATED_FIELDS_H_

#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/types/span.h"

namespace regatta {

// The names of the fields that the user chose, and planning must not change.
using AnnotatedFields = std::set<std::string, std::less<>>;

absl::Status VerifyFieldNames(const AnnotatedFields& annotated,
                              absl::Span<const std::string_view> known);

}  // namespace regatta

#endif  // REGATTA_AUTO_PARALLEL_DIST_ATTR_ANNOTATED_FIELDS_H_
