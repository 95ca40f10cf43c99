#include "runtime/ranks/channel.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "framework/base/status_macros.h"
#include "runtime/ranks/posix.h"

namespace regatta {
namespace {

// An abstract address is a zero byte and then the name.
constexpr size_t kNameOffset = offsetof(sockaddr_un, sun_path) + 1;

// What sendmsg and recvmsg take.
struct Envelope {
  std::array<int, 2> fields{};
  iovec vector{fields.data(), sizeof(fields)};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &vector,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
};

Descriptor NewSocket() {
  return Descriptor(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
}

absl::StatusOr<Descriptor> IfSameUser(Descriptor socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
      peer.uid != geteuid()) {
    return absl::PermissionDeniedError("the peer belongs to another user");
  }
  return socket;
}

}  // namespace

absl::StatusOr<Listener> Listen() {
  Descriptor socket = NewSocket();
  sockaddr_un address{.sun_family = AF_UNIX};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  // Given no name, the kernel picks an unused one.
  if (bind(socket.get(), generic, sizeof(address.sun_family)) != 0 ||
      listen(socket.get(), SOMAXCONN) != 0 ||
      getsockname(socket.get(), generic, &size) != 0) {
    return SystemError("listen for the ranks");
  }
  return Listener{std::move(socket),
                  std::string(&address.sun_path[1], size - kNameOffset)};
}

absl::StatusOr<Descriptor> Accept(const Listener& listener) {
  Descriptor socket(TEMP_FAILURE_RETRY(
      accept4(listener.socket.get(), nullptr, nullptr, SOCK_CLOEXEC)));
  if (!socket.valid()) return SystemError("accept a rank's connection");
  return IfSameUser(std::move(socket));
}

absl::StatusOr<Descriptor> Connect(std::string_view address) {
  Descriptor socket = NewSocket();
  sockaddr_un target{.sun_family = AF_UNIX};
  const size_t length =
      address.copy(&target.sun_path[1], sizeof(target.sun_path) - 1);
  if (connect(socket.get(), reinterpret_cast<sockaddr*>(&target),
              kNameOffset + length) != 0) {
    return SystemError("connect to the process that started this rank");
  }
  return IfSameUser(std::move(socket));
}

absl::Status SendPacket(const Descriptor& socket, Packet::Kind kind, int value,
                        int file) {
  Envelope envelope{{static_cast<int>(kind), value}};
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.message);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof(file));
  std::memcpy(CMSG_DATA(rights), &file, sizeof(file));
  if (file < 0) envelope.message.msg_controllen = 0;
  if (TEMP_FAILURE_RETRY(
          sendmsg(socket.get(), &envelope.message, MSG_NOSIGNAL)) < 0) {
    return SystemError("send to another process");
  }
  return absl::OkStatus();
}

absl::StatusOr<Packet> ReceivePacket(const Descriptor& socket) {
  Envelope envelope;
  const ssize_t size = TEMP_FAILURE_RETRY(
      recvmsg(socket.get(), &envelope.message, MSG_CMSG_CLOEXEC));
  if (size == 0 || (size < 0 && errno == ECONNRESET)) {
    return absl::OutOfRangeError("the other process has gone");
  }
  if (size < 0) return SystemError("receive from another process");
  int file = -1;
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.message)) {
    std::memcpy(&file, CMSG_DATA(rights), sizeof(file));
  }
  return Packet{static_cast<Packet::Kind>(envelope.fields[0]),
                envelope.fields[1], Descriptor(file)};
}

absl::Status SendResult(const Descriptor& socket, Packet::Kind kind,
                        const absl::StatusOr<std::string>& result) {
  REGATTA_ASSIGN_OR_RETURN(
      const Descriptor file,
      MakeMemoryFile(result.ok() ? *result : result.status().message()));
  return SendPacket(socket, kind, result.status().raw_code(), file.get());
}

absl::StatusOr<std::string> ReadResult(const Packet& packet) {
  REGATTA_ASSIGN_OR_RETURN(const Mapping mapping, Mapping::Of(packet.file));
  const auto code = static_cast<absl::StatusCode>(packet.value);
  if (code == absl::StatusCode::kOk) return std::string(mapping.bytes());
  return absl::Status(code, mapping.bytes());
}

}  // namespace regatta
