#include "ops/collective/rank_messages.h"

#include <algorithm>
#include <cstddef>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "framework/base/status_macros.h"

namespace regatta {

std::string NameRanks(absl::Span<const int> ranks) {
  constexpr size_t kMostNamed = 16;
  if (ranks.empty()) return "no rank";
  if (ranks.size() == 1) return absl::StrCat("rank ", ranks[0]);
  if (ranks.size() > kMostNamed) {
    return absl::StrCat("ranks ", absl::StrJoin(ranks.first(kMostNamed), ", "),
                        " and ", ranks.size() - kMostNamed, " more");
  }
  return absl::StrCat("ranks ",
                      absl::StrJoin(ranks.first(ranks.size() - 1), ", "),
                      " and ", ranks.back());
}

absl::Status StoppedByAnotherRank() {
  return absl::CancelledError("stopped because another rank failed");
}

absl::Status CombineRankStatuses(absl::Span<const absl::Status> statuses) {
  const auto* worst =
      std::ranges::max_element(statuses, {}, [](const absl::Status& status) {
        if (status.ok()) return 0;
        if (!absl::IsCancelled(status)) return 3;
        return status == StoppedByAnotherRank() ? 1 : 2;
      });
  if (std::ranges::count(statuses, *worst) == statuses.size()) return *worst;
  return Annotate(*worst, absl::StrCat("rank ", worst - statuses.begin()));
}

}  // namespace regatta
