// The files of the daemon's Unix socket: the socket, its lock and, for a private one, its folder.
#pragma once

#include <sys/types.h>

#include <string>

#include "absl/status/statusor.h"
#include "base/file_descriptor.h"
#include "base/private_socket.h"

namespace draftd::transport {

// Not thread-safe.
class SocketFile {
 public:
  // `address` is "unix:PATH".
  SocketFile(const std::string& address, mode_t mode);
  SocketFile(const SocketFile&) = delete;
  SocketFile& operator=(const SocketFile&) = delete;
  // Removes the socket, and a temporary folder. The default folder stays, so that no other user can
  // take its name.
  ~SocketFile();

  // Takes the place of a dead daemon's socket, but not of a live one's. The result must stay open
  // while this object is used.
  absl::StatusOr<FileDescriptor> Listen();
  // Whether the path still leads to what Listen last returned.
  bool IsInPlace() const;

 private:
  absl::Status MakeFolder() const;
  absl::StatusOr<FileDescriptor> TryToListen();

  const std::string address_;
  const std::string path_;
  const AddressKind kind_;
  const mode_t mode_;
  FileDescriptor lock_;
  ino_t inode_ = 0;
};

}  // namespace draftd::transport
