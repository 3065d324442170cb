// The process that listens on a Unix socket.
#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include <string>
#include <system_error>

#include "absl/status/statusor.h"
#include "absl/strings/strip.h"
#include "base/file_descriptor.h"

namespace draftd::client {

// A process's sockets close before the driver has stopped its kernels, so a broken connection does
// not show that its writes are over. Its end does.
class DaemonProcess {
 public:
  // `address` is "unix:PATH". Does not wait. UNAVAILABLE if nothing listens there.
  static absl::StatusOr<DaemonProcess> Find(const std::string& address) {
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

  // Always false for a process in a PID namespace that this one cannot see into.
  bool HasEnded() const {
    pollfd ended = {process_.get(), POLLIN};
    return poll(&ended, 1, 0) == 1;
  }

 private:
  FileDescriptor process_;
};

}  // namespace draftd::client
