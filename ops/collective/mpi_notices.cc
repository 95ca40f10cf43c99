#include "ops/collective/mpi_notices.h"

#include <mpi.h>

#include <cstddef>
#include <cstring>
#include <optional>
#include <string>

namespace regatta {
namespace {

constexpr int kTag = 0;
constexpr size_t kLongestText = size_t{1} << 20;

}  // namespace

void Notices::Send(int peer, const Notice& notice) {
  Outgoing& outgoing = outgoing_.emplace_back();
  outgoing.bytes.assign(reinterpret_cast<const char*>(&notice.header),
                        sizeof(notice.header));
  outgoing.bytes.append(notice.text, 0, kLongestText);
  MPI_Isend(outgoing.bytes.data(), static_cast<int>(outgoing.bytes.size()),
            MPI_BYTE, peer, kTag, MPI_COMM_WORLD, &outgoing.request);
}

std::optional<Notice> Notices::Receive() {
  outgoing_.remove_if([](Outgoing& outgoing) {
    int sent = 0;
    MPI_Test(&outgoing.request, &sent, MPI_STATUS_IGNORE);
    return sent != 0;
  });

  int found = 0;
  MPI_Message message = MPI_MESSAGE_NULL;
  MPI_Status status;
  MPI_Improbe(MPI_ANY_SOURCE, kTag, MPI_COMM_WORLD, &found, &message, &status);
  if (found == 0) return std::nullopt;
  int length = 0;
  MPI_Get_count(&status, MPI_BYTE, &length);
  Notice notice{.text = std::string(length, '\0'), .sender = status.MPI_SOURCE};
  MPI_Mrecv(notice.text.data(), length, MPI_BYTE, &message, MPI_STATUS_IGNORE);
  std::memcpy(&notice.header, notice.text.data(), sizeof(notice.header));
  notice.text.erase(0, sizeof(notice.header));
  return notice;
}

}  // namespace regatta
