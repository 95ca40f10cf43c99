// A library to preload into mpirun, which listens for other machines' daemons
// on every interface and has no setting against it. There are no other machines
// when we start the ranks, so this binds those sockets to loopback instead.

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int bind(int socket, const sockaddr* address,
                    socklen_t size) noexcept {
  sockaddr_in v4{};
  sockaddr_in6 v6{};
  const void* target = address;
  if (address->sa_family == AF_INET) {
    v4 = *reinterpret_cast<const sockaddr_in*>(address);
    v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    target = &v4;
  } else if (address->sa_family == AF_INET6) {
    // An IPv4 address in IPv6 form, since ::1 is often not configured.
    v6 = *reinterpret_cast<const sockaddr_in6*>(address);
    v6.sin6_addr = {};
    v6.sin6_addr.s6_addr32[2] = htonl(0xffff);
    v6.sin6_addr.s6_addr32[3] = htonl(INADDR_LOOPBACK);
    target = &v6;
    const int no = 0;
    setsockopt(socket, IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof(no));
  }
  return static_cast<int>(syscall(SYS_bind, socket, target, size));
}
