#ifndef REGATTA_OPS_COLLECTIVE_RANK_MESSAGES_H_
#define REGATTA_OPS_COLLECTIVE_RANK_MESSAGES_H_

#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"

namespace regatta {

// "rank 3", or "ranks 1, 2 and 5". A long list is cut short.
std::string NameRanks(absl::Span<const int> ranks);

// What a rank's operations fail with when the fault lies with another rank.
absl::Status StoppedByAnotherRank();

// The one status that stands for those of all ranks: the lowest rank's error
// that another rank did not cause, naming that rank unless all have it.
absl::Status CombineRankStatuses(absl::Span<const absl::Status> statuses);

}  // namespace regatta

#endif  // REGATTA_OPS_COLLECTIVE_RANK_MESSAGES_H_
