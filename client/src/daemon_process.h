// The process that listens on a Unix socket.
#pragma once

#include <poll.h>
#include <sys/syscall.h>

#include <string>
#include <system_error>

#include "absl/status/statusor.h"
#include "base/private_socket.h"
#include "base/unix_socket.h"

namespace draftd::client {

// A process's sockets close before the driver has stopped its kernels, so a broken connection does
// not show that its writes are over. Its end does.
class DaemonProcess {
 public:
  // `address` is "unix:PATH". Does not wait. UNAVAILABLE if nothing listens there.
  static absl::StatusOr<DaemonProcess> Find(const std::string& address) {
    if (const std::string refusal = WhyNotToCall(address); !refusal.empty()) {
      return absl::UnavailableError(refusal);
    }
    const std::optional<ucred> peer = PeerOf(ConnectUnix(SocketPathOf(address)));
    if (!peer) {
      return absl::UnavailableError("cannot reach the daemon: " +
                                    std::generic_category().message(errno));
    }
    DaemonProcess daemon;
    daemon.process_ = FileDescriptor(static_cast<int>(syscall(SYS_pidfd_open, peer->pid, 0)));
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
