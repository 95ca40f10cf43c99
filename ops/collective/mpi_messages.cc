#include "ops/collective/mpi_messages.h"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "ops/collective/transport.h"

namespace regatta {

MpiMessages::MpiMessages(MPI_Comm communicator) : communicator_(communicator) {
  int* largest_tag = nullptr;
  int found = 0;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB,
                    static_cast<void*>(&largest_tag), &found);
  tags_ = static_cast<uint64_t>(*largest_tag) + 1;
  int size = 0;
  MPI_Comm_size(communicator, &size);
  sent_.resize(size);
  taken_.resize(size);
}

void MpiMessages::Post(const Message& message, int* unfinished) {
  // With the signature in the tag, calls that differ stall, where they would
  // otherwise exchange the wrong data.
  const auto tag =
      static_cast<int>((message.signature << 16 | message.sequence) % tags_);
  const auto bytes = static_cast<int>(message.bytes);
  posted_.push_back({message.peer, message.outgoing, unfinished});
  MPI_Request* request = &requests_.emplace_back(MPI_REQUEST_NULL);
  if (message.outgoing) {
    ++sent_[message.peer];
    ++surplus_;
    Check(MPI_Isend(message.data, bytes, MPI_BYTE, message.peer, tag,
                    communicator_, request),
          message.peer);
  } else {
    Check(MPI_Irecv(message.data, bytes, MPI_BYTE, message.peer, tag,
                    communicator_, request),
          message.peer);
  }
}

absl::StatusOr<int> MpiMessages::Collect() {
  if (discarding_) DiscardArrivals();
  if (!error_.ok()) return error_;
  if (posted_.empty()) return 0;
  finished_.resize(posted_.size());
  statuses_.resize(posted_.size());
  int count = 0;
  const int error =
      MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count,
                   finished_.data(), statuses_.data());
  for (int i = 0; i < count; ++i) {
    const Posted& posted = posted_[finished_[i]];
    if (error != MPI_SUCCESS) Check(statuses_[i].MPI_ERROR, posted.peer);
    Complete(posted, statuses_[i]);
  }
  if (!error_.ok()) return error_;
  for (size_t i = posted_.size(); count > 0 && i-- > 0;) {
    if (requests_[i] != MPI_REQUEST_NULL) continue;
    std::swap(posted_[i], posted_.back());
    requests_[i] = requests_.back();
    posted_.pop_back();
    requests_.pop_back();
  }
  return count;
}

void MpiMessages::Discard() {
  if (discarding_) return;
  discarding_ = true;
  for (size_t i = 0; i < posted_.size(); ++i) {
    if (!posted_[i].outgoing) Check(MPI_Cancel(&requests_[i]), posted_[i].peer);
  }
}

void MpiMessages::Reset() {
  discarding_ = false;
  std::ranges::fill(sent_, 0);
  std::ranges::fill(taken_, 0);
  surplus_ = 0;
}

std::vector<int> MpiMessages::Peers() const {
  std::vector<int> peers;
  peers.reserve(posted_.size());
  for (const Posted& posted : posted_) peers.push_back(posted.peer);
  return peers;
}

bool MpiMessages::IsReceivingFrom(int peer) const {
  return std::ranges::any_of(posted_, [&](const Posted& posted) {
    return posted.peer == peer && !posted.outgoing;
  });
}

void MpiMessages::DiscardArrivals() {
  while (true) {
    int found = 0;
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Status status;
    MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, communicator_, &found, &message,
                &status);
    if (found == 0) return;
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    posted_.push_back({.peer = status.MPI_SOURCE,
                       .discarded = std::vector<std::byte>(bytes)});
    Check(MPI_Imrecv(posted_.back().discarded.data(), bytes, MPI_BYTE, &message,
                     &requests_.emplace_back(MPI_REQUEST_NULL)),
          status.MPI_SOURCE);
  }
}

void MpiMessages::Complete(const Posted& posted, const MPI_Status& status) {
  int cancelled = 0;
  MPI_Test_cancelled(&status, &cancelled);
  if (cancelled != 0) return;
  if (!posted.outgoing) ++taken_[posted.peer];
  if (posted.unfinished == nullptr) return;
  --*posted.unfinished;
  if (!posted.outgoing) --surplus_;
}

void MpiMessages::Check(int mpi_error, int peer) {
  if (mpi_error == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(mpi_error, text.data(), &length);
  error_.Update(absl::UnavailableError(
      absl::StrCat("cannot communicate with rank ", peer, ": ", text.data())));
}

}  // namespace regatta
