#include "client/src/daemon_process.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include <system_error>

#include "absl/strings/strip.h"

namespace draftd::client {

absl::StatusOr<DaemonProcess> DaemonProcess::Find(const std::string& address) {
  const std::string path(absl::StripPrefix(address, "unix:"));
  sockaddr_un name = {.sun_family = AF_UNIX};
  path.copy(name.sun_path, sizeof(name.sun_path) - 1);
  const FileDescriptor connection(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  ucred peer = {};
  socklen_t size = sizeof(peer);
  if (connect(connection.get(), reinterpret_cast<const sockaddr*>(&name), sizeof(name)) != 0 ||
      getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return absl::UnavailableError("cannot reach the daemon: " +
                                  std::generic_category().message(errno));
  }
  DaemonProcess daemon;
  daemon.process_ = FileDescriptor(static_cast<int>(syscall(SYS_pidfd_open, peer.pid, 0)));
  return daemon;
}

bool DaemonProcess::HasEnded() const {
  pollfd ended = {process_.get(), POLLIN};
  return poll(&ended, 1, 0) == 1;
}

}  // namespace draftd::client
