// Unix stream sockets that never block. An address is a path, or a zero byte and an abstract name.
// On failure the descriptor is not valid, and errno has the cause.
#pragma once

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "base/file_descriptor.h"

namespace draftd {

// The PATH of "unix:PATH". Empty for any other address.
inline std::string SocketPathOf(std::string_view address) {
  constexpr std::string_view kScheme = "unix:";
  return std::string(address.starts_with(kScheme) ? address.substr(kScheme.size()) : "");
}

// A new socket, on which `attach` (bind or connect) has succeeded.
inline FileDescriptor OpenUnixSocket(std::string_view address,
                                     int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un name = {.sun_family = AF_UNIX};
  if (address.size() >= sizeof(name.sun_path)) {
    errno = ENAMETOOLONG;
    return FileDescriptor();
  }
  address.copy(name.sun_path, address.size());
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + address.size());
  FileDescriptor opened(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const bool attached =
      opened.valid() && attach(opened.get(), reinterpret_cast<sockaddr*>(&name), size) == 0;
  return attached ? std::move(opened) : FileDescriptor();
}

inline FileDescriptor ConnectUnix(std::string_view address) {
  return OpenUnixSocket(address, connect);
}

// A path has its `mode` before anyone can connect. An abstract name has none.
inline FileDescriptor ListenUnix(const std::string& address, mode_t mode) {
  FileDescriptor socket = OpenUnixSocket(address, bind);
  const bool listens = socket.valid() &&
                       (address[0] == '\0' || chmod(address.c_str(), mode) == 0) &&
                       listen(socket.get(), SOMAXCONN) == 0;
  return listens ? std::move(socket) : FileDescriptor();
}

// Who is at the other end, by the kernel's word.
inline std::optional<ucred> PeerOf(const FileDescriptor& socket) {
  ucred peer = {};
  socklen_t size = sizeof(peer);
  const bool known =
      socket.valid() && getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
  return known ? std::optional(peer) : std::nullopt;
}

}  // namespace draftd
