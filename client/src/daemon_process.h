// The process that listens on a Unix socket.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "base/file_descriptor.h"

namespace draftd::client {

// A process's sockets close before the driver has stopped its kernels, so a broken connection does
// not show that its writes are over. Its end does.
class DaemonProcess {
 public:
  // `address` is "unix:PATH". Does not wait. UNAVAILABLE if nothing listens there.
  static absl::StatusOr<DaemonProcess> Find(const std::string& address);

  // Always false for a process in a PID namespace that this one cannot see into.
  bool HasEnded() const;

 private:
  FileDescriptor process_;
};

}  // namespace draftd::client
