// Accepts the daemon's connections. gRPC's own listener stops for good at the first accept that
// fails, as one does when descriptors run out.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file_descriptor.h"
#include "server/transport/grpc/address.h"
#include "server/transport/grpc/socket_file.h"

namespace draftd::transport {

class Listener {
 public:
  // Both are called on the listener's thread.
  struct Handlers {
    // It must close the descriptor, which does not block.
    std::function<void(int connection)> on_connection;
    // Some caller may have been turned away. The listener goes on.
    std::function<void(const absl::Status&)> on_problem;
  };

  // Connections wait until Start. `mode` is for a Unix socket.
  static absl::StatusOr<std::unique_ptr<Listener>> Open(const Address& address, mode_t mode);
  ~Listener() { Stop(); }

  void Start(Handlers handlers);
  // No handler is called after it. The address stays taken until the listener is destroyed.
  void Stop();

  // With the real port.
  const std::string& address() const { return address_; }

 private:
  Listener() = default;

  absl::Status ListenOnPath();
  absl::Status ListenOnTcp(const Address& address);
  void Run();
  // False if that failed in a way that an immediate retry would too.
  bool Accept(const FileDescriptor& socket) const;

  std::string address_;
  std::vector<FileDescriptor> sockets_;
  std::optional<SocketFile> file_;
  FileDescriptor stop_;
  Handlers handlers_;
  std::thread thread_;
};

}  // namespace draftd::transport
