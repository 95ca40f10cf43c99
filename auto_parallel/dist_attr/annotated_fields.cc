#include "auto_parallel/dist_attr/annotated_fields.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace regatta {

absl::Status VerifyFieldNames(const AnnotatedFields& annotated,
                              absl::Span<const std::string_view> known) {
  for (const std::string& field : annotated) {
    if (absl::c_linear_search(known, field)) continue;
    return absl::InvalidArgumentError(absl::StrCat("unknown annotated field '",
                                                   field, "'; the fields are ",
                                                   absl::StrJoin(known, ", ")));
  }
  return absl::OkStatus();
}

}  // namespace regatta
