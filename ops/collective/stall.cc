#include "ops/collective/stall.h"

#include <set>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "ops/collective/rank_messages.h"

namespace regatta {

absl::Status ExplainStall(const WaitsFor& waits_for, int rank, double seconds) {
  std::set<int> reached = {rank};
  std::vector<int> unvisited = {rank};
  while (!unvisited.empty()) {
    const auto waiting = waits_for.find(unvisited.back());
    unvisited.pop_back();
    if (waiting == waits_for.end()) continue;
    for (const int peer : waiting->second) {
      if (reached.insert(peer).second) unvisited.push_back(peer);
    }
  }
  std::vector<int> silent;
  for (const int peer : reached) {
    if (!waits_for.contains(peer)) silent.push_back(peer);
  }
  if (silent.empty()) {
    return absl::DeadlineExceededError(absl::StrCat(
        NameRanks(std::vector<int>(reached.begin(), reached.end())),
        " stalled waiting for each other for the timeout of ", seconds,
        " s; their calls may not match"));
  }
  return absl::DeadlineExceededError(
      absl::StrCat(NameRanks(silent), " stalled: rank ", rank,
                   " waited for the timeout of ", seconds, " s"));
}

}  // namespace regatta
