#include "ops/collective/communicator.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "framework/base/status_macros.h"
#include "ops/collective/rank_messages.h"

namespace regatta {

Pending::Pending(absl::Status result) : result_(std::move(result)) {}

Pending::Pending(Pending&& other) noexcept
    : operation_(std::exchange(other.operation_, nullptr)),
      result_(std::move(other.result_)) {}

Pending& Pending::operator=(Pending&& other) noexcept {
  if (this == &other) return *this;
  if (operation_ != nullptr) operation_->Abandon();
  operation_ = std::exchange(other.operation_, nullptr);
  result_ = std::move(other.result_);
  return *this;
}

Pending::~Pending() {
  if (operation_ != nullptr) operation_->Abandon();
}

absl::Status Pending::Wait() {
  if (operation_ != nullptr) {
    result_ = std::exchange(operation_, nullptr)->Wait();
  }
  return result_;
}

absl::Status RequireSameOnAllRanks(Communicator& communicator,
                                   std::string_view what,
                                   std::string_view fingerprint) {
  auto length = static_cast<int64_t>(fingerprint.size());
  REGATTA_RETURN_IF_ERROR(
      communicator.Broadcast(&length, sizeof(length), 0).Wait());
  std::string first(fingerprint);
  first.resize(length);
  REGATTA_RETURN_IF_ERROR(
      communicator.Broadcast(first.data(), length, 0).Wait());

  const uint8_t differs = first == fingerprint ? 0 : 1;
  std::vector<uint8_t> all(communicator.size());
  const std::vector<int64_t> bytes(all.size(), 1);
  REGATTA_RETURN_IF_ERROR(
      communicator.AllGather(&differs, all.data(), bytes).Wait());
  std::vector<int> different;
  for (int rank = 0; rank < communicator.size(); ++rank) {
    if (all[rank] != 0) different.push_back(rank);
  }
  if (different.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "the ranks must have the same ", what, ", but ", NameRanks(different),
      different.size() == 1 ? " differs" : " differ", " from rank 0"));
}

}  // namespace regatta
